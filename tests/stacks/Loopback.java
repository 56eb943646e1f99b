/** A JVM and the device both handle SIGSEGV. Each must still get its own faults. */
public class Loopback {
    static native void write(boolean unmapTarget);

    static int length(String text) {
        return text.length();
    }

    static int overflow(int depth) {
        return overflow(depth + 1) + 1;
    }

    static void faultInJava() {
        int caught = 0;
        for (int i = 1; i <= 100_000; i++) {
            try {
                length(i % 10_000 == 0 ? null : "text");
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        try {
            overflow(0);
        } catch (StackOverflowError expected) {
            caught++;
        }
        System.out.println("caught " + caught);
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        write(false);
        faultInJava();
        write(true);
        System.gc();
        write(false);
        System.out.println("done");
    }
}
