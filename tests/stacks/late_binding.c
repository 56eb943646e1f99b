/* Finds libibverbs at run time, as NCCL does, and prints the device's name. Usage: late_binding
 * LIBRARY */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define BIND(library, name, version) ((__typeof__(&(name)))bind_symbol(library, #name, version))

static void *bind_symbol(void *library, const char *name, const char *version)
{
	void *symbol = dlvsym(library, name, version);

	if (!symbol || symbol != dlsym(library, name)) {
		fprintf(stderr, "%s is not the default version of %s\n", version, name);
		exit(EXIT_FAILURE);
	}
	return symbol;
}

static int print_device(void *library)
{
	struct ibv_device **devices = BIND(library, ibv_get_device_list, "IBVERBS_1.1")(NULL);
	struct ibv_context *context;
	struct ibv_comp_channel *channel;

	if (!devices || !devices[0])
		return EXIT_FAILURE;
	context = BIND(library, ibv_open_device, "IBVERBS_1.1")(devices[0]);
	if (!context)
		return EXIT_FAILURE;
	channel = BIND(library, ibv_create_comp_channel, "IBVERBS_1.0")(context);
	if (!channel || BIND(library, ibv_destroy_comp_channel, "IBVERBS_1.0")(channel))
		return EXIT_FAILURE;
	puts(BIND(library, ibv_get_device_name, "IBVERBS_1.1")(devices[0]));
	BIND(library, ibv_free_device_list, "IBVERBS_1.1")(devices);
	return BIND(library, ibv_close_device, "IBVERBS_1.1")(context);
}

int main(int argc, char **argv)
{
	/* Twice, since the library must survive dlclose. */
	for (int round = 0; argc == 2 && round < 2; round++) {
		void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);

		if (!library) {
			fprintf(stderr, "%s\n", dlerror());
			return EXIT_FAILURE;
		}
		if (print_device(library) != 0 || dlclose(library) != 0)
			return EXIT_FAILURE;
	}
	return argc == 2 ? EXIT_SUCCESS : 2;
}
