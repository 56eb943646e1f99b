#include "check/origin.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <errno.h>
#include <execinfo.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <link.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/spare_stack.h"

enum {
	MOST_FRAMES = 48, /* Enough to get past our own, and those of MPI and UCX. */
	MOST_PLACES = 64,
	SHOWN_PLACES = 3
};

/* Innermost first. */
struct sv_stack {
	char *text; /* NULL until it is first asked for. */
	size_t count;
	uintptr_t calls[];
};

/* clang-format off */
#define LIBDW_CALLS(CALL) \
	CALL(dwfl_begin) CALL(dwfl_end) CALL(dwfl_linux_proc_report) CALL(dwfl_report_end) \
	CALL(dwfl_linux_proc_find_elf) CALL(dwfl_addrmodule) \
	CALL(dwfl_module_addrname) CALL(dwfl_module_addrdie) CALL(dwfl_module_getsrc) \
	CALL(dwfl_lineinfo) CALL(dwarf_getscopes) CALL(dwarf_getscopes_die) CALL(dwarf_tag) \
	CALL(dwarf_diename) CALL(dwarf_attr) CALL(dwarf_formudata) CALL(dwarf_getsrcfiles) \
	CALL(dwarf_filesrc)
/* clang-format on */

struct sv_libdw {
#define CALL(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
	LIBDW_CALLS(CALL)
#undef CALL
};

/* The loaded file that holds an address. */
struct module {
	uintptr_t address;
	const char *path;
	uintptr_t base;
	uintptr_t start; /* Of the segment. */
	uintptr_t end;
};

struct place {
	const char *function;
	const char *file;
	int line;
	struct module module;
};

/* A stack's places, innermost first. A call in inlined code has one for each function. */
struct trace {
	size_t count;
	struct place places[MOST_PLACES];
};

static int match_module(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct module *module = argument;

	(void)size;
	for (size_t i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
		uintptr_t start = info->dlpi_addr + segment->p_vaddr;

		if (segment->p_type != PT_LOAD || module->address - start >= segment->p_memsz)
			continue;
		module->path = info->dlpi_name[0] ? info->dlpi_name : program_invocation_name;
		module->base = info->dlpi_addr;
		module->start = start;
		module->end = start + segment->p_memsz;
		return 1;
	}
	return 0;
}

static struct module module_at(uintptr_t address)
{
	struct module module = { .address = address, .path = "an unloaded library" };

	dl_iterate_phdr(match_module, &module);
	return module;
}

static struct sv_libdw *load_libdw(void)
{
	void *library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
	struct sv_libdw *libdw = library ? malloc(sizeof(*libdw)) : NULL;
	bool whole = libdw != NULL;

#define CALL(name) whole = whole && (libdw->name = (__typeof__(name) *)dlsym(library, #name));
	LIBDW_CALLS(CALL)
#undef CALL
	if (whole)
		return libdw;
	/* The failure is not the program's to find. */
	dlerror();
	free(libdw);
	return NULL;
}

void sv_symbols_init(struct sv_symbols *symbols)
{
	struct module own = module_at((uintptr_t)sv_symbols_init);
	void *frame;

	*symbols = (struct sv_symbols){ own.start, own.end, load_libdw(), NULL };
	/* The first call loads the unwinder. */
	backtrace(&frame, 1);
}

static int compare_stacks(const void *left, const void *right)
{
	const struct sv_stack *a = left;
	const struct sv_stack *b = right;

	if (a->count != b->count)
		return a->count < b->count ? -1 : 1;
	return memcmp(a->calls, b->calls, a->count * sizeof(*a->calls));
}

void sv_origin_take(struct sv_symbols *symbols, struct sv_origin *origin)
{
	void *frames[MOST_FRAMES];

	*origin = sv_origin_of(symbols, frames, backtrace(frames, MOST_FRAMES));
}

struct sv_origin sv_origin_of(struct sv_symbols *symbols, void *const *frames, int count)
{
	struct sv_stack *stack = malloc(sizeof(*stack) + (size_t)count * sizeof(*stack->calls));
	bool inside = false;

	if (!stack)
		return (struct sv_origin){ NULL };
	*stack = (struct sv_stack){ 0 };
	for (int i = 0; i < count; i++) {
		/* The byte before a return address belongs to the call. */
		uintptr_t call = (uintptr_t)frames[i] - 1;

		if (call >= symbols->own_start && call < symbols->own_end)
			inside = true;
		else if (inside)
			stack->calls[stack->count++] = call;
	}

	struct sv_stack **kept = tsearch(stack, &symbols->stacks, compare_stacks);

	if (!kept || *kept != stack)
		free(stack);
	return (struct sv_origin){ kept ? *kept : NULL };
}

static const char *file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static bool begins_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool has_stem(const char *file, const char *stem)
{
	return begins_with(file, stem) && strchr(".-_", file[strlen(stem)]);
}

static bool is_called(const char *path, const char *name)
{
	const char *file = file_name(path);

	name = file_name(name);
	return has_stem(file, name) || fnmatch(name, file, 0) == 0 ||
	       (begins_with(file, "lib") && has_stem(file + strlen("lib"), name));
}

bool sv_origin_passes(struct sv_origin origin, const char *library)
{
	for (size_t i = 0; origin.stack && i < origin.stack->count; i++)
		if (is_called(module_at(origin.stack->calls[i]).path, library))
			return true;
	return false;
}

static Dwarf_Word number_of(const struct sv_libdw *dw, Dwarf_Die *scope, unsigned int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	dw->dwarf_formudata(dw->dwarf_attr(scope, name, &attribute), &value);
	return value;
}

static void add_place(struct trace *trace, const struct place *place)
{
	if (trace->count < MOST_PLACES)
		trace->places[trace->count++] = *place;
}

/* Steps out of inlined functions, adding a place for each, and leaves the outermost in *place. */
static void follow_scopes(const struct sv_libdw *dw, Dwarf_Die *unit, Dwarf_Die *scopes, int count,
			  struct place *place, struct trace *trace)
{
	Dwarf_Files *files;

	for (Dwarf_Die *scope = scopes; scope < scopes + count; scope++) {
		int tag = dw->dwarf_tag(scope);

		if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_subprogram)
			continue;

		const char *name = dw->dwarf_diename(scope);

		place->function = name ? name : place->function;
		if (tag == DW_TAG_subprogram || dw->dwarf_getsrcfiles(unit, &files, NULL) != 0)
			return;
		add_place(trace, place);
		place->file =
			dw->dwarf_filesrc(files, number_of(dw, scope, DW_AT_call_file), NULL, NULL);
		place->line = (int)number_of(dw, scope, DW_AT_call_line);
	}
}

static void look_up(const struct sv_libdw *dw, Dwfl *session, uintptr_t call, struct trace *trace)
{
	Dwfl_Module *module = session ? dw->dwfl_addrmodule(session, call) : NULL;
	struct place place = { .module = module_at(call) };
	Dwarf_Die *innermost = NULL;
	Dwarf_Die *scopes = NULL;
	Dwarf_Die *unit = NULL;
	Dwarf_Addr bias = 0;

	if (module) {
		place.function = dw->dwfl_module_addrname(module, call);
		place.file = dw->dwfl_lineinfo(dw->dwfl_module_getsrc(module, call), NULL,
					       &place.line, NULL, NULL, NULL);
		unit = dw->dwfl_module_addrdie(module, call, &bias);
	}
	if (unit && dw->dwarf_getscopes(unit, call - bias, &innermost) > 0) {
		int count = dw->dwarf_getscopes_die(innermost, &scopes);

		follow_scopes(dw, unit, scopes, SV_MAX(count, 0), &place, trace);
	}
	add_place(trace, &place);
	free(innermost);
	free(scopes);
}

static bool is_in_library(const struct module *module)
{
	static const char *const directories[] = { "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/" };
	/* These are libraries wherever they are installed. */
	static const char *const names[] = { "libsoftverbs", "librdmacm", "libuc[cmpst][._]*",
					     "libfabric",    "libmpi",	  "libopen-pal",
					     "mca",	     "libnccl" };

	for (size_t i = 0; i < SV_COUNT_OF(directories); i++)
		if (begins_with(module->path, directories[i]))
			return true;
	for (size_t i = 0; i < SV_COUNT_OF(names); i++)
		if (is_called(module->path, names[i]))
			return true;
	return false;
}

static bool is_in_header(const struct place *place)
{
	return place->file && (begins_with(place->file, "/usr/include/") ||
			       strstr(place->file, "infiniband/verbs.h") ||
			       strstr(place->file, "rdma/rdma_verbs.h"));
}

static bool is_users(const struct place *place)
{
	return !is_in_header(place) && !is_in_library(&place->module) &&
	       !(place->function && strcmp(place->function, "_start") == 0);
}

/* The endpoint library may be linked statically, so it is known by the names of its calls. */
static size_t skip_endpoint_library(const struct trace *trace)
{
	size_t next = 0;

	for (size_t i = 0; i < trace->count; i++)
		if (trace->places[i].function && begins_with(trace->places[i].function, "sve_"))
			next = i + 1;
	return next;
}

SV_PRINTF(2) static void append(struct sv_origin_text *text, const char *format, ...)
{
	size_t used = strlen(text->text);
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text->text + used, sizeof(text->text) - used, format, arguments);
	va_end(arguments);
}

static void append_place(struct sv_origin_text *text, const struct place *place)
{
	if (text->text[0])
		append(text, ", from ");
	if (place->function)
		append(text, "%.64s (", place->function);
	if (place->file)
		append(text, "%.64s:%d", file_name(place->file), place->line);
	else
		append(text, "%.64s+%#" PRIxPTR, file_name(place->module.path),
		       place->module.address - place->module.base);
	if (place->function)
		append(text, ")");
}

/* Appends the innermost places from `first` on: the user's, or else any outside a header. */
static void append_places(struct sv_origin_text *text, const struct trace *trace, size_t first,
			  bool users_only)
{
	for (size_t i = first, shown = 0; i < trace->count && shown < SHOWN_PLACES; i++) {
		const struct place *place = &trace->places[i];

		if (users_only ? !is_users(place) : is_in_header(place))
			continue;
		append_place(text, place);
		shown++;
		if (place->function && strcmp(place->function, "main") == 0)
			return;
	}
}

/* libdw's own searches may ask a debuginfod server, and no network socket is to be opened. */
static int find_no_debuginfo(Dwfl_Module *module, void **user_data, const char *name,
			     Dwarf_Addr base, const char *file, const char *link, GElf_Word crc,
			     char **found)
{
	(void)module, (void)user_data, (void)name, (void)base;
	(void)file, (void)link, (void)crc, (void)found;
	return -1;
}

static void describe(const struct sv_libdw *dw, Dwfl *session, const struct sv_stack *stack,
		     struct sv_origin_text *text)
{
	struct trace trace;

	trace.count = 0;
	for (size_t i = 0; i < stack->count; i++)
		look_up(dw, session, stack->calls[i], &trace);
	if (!trace.count)
		return;
	append_places(text, &trace, skip_endpoint_library(&trace), true);
	if (!text->text[0])
		append_places(text, &trace, 0, false);
	else if (is_in_library(&trace.places[0].module) &&
		 !is_called(trace.places[0].module.path, "libsoftverbs"))
		append(text, ", through %.40s", file_name(trace.places[0].module.path));
}

struct description {
	const struct sv_libdw *dw;
	const struct sv_stack *stack;
	struct sv_origin_text *text;
};

/* The session is not kept, because it holds descriptors, and libraries come and go. */
static void describe_in_session(void *argument)
{
	const struct description *job = argument;
	const struct sv_libdw *dw = job->dw;
	const Dwfl_Callbacks callbacks = { .find_elf = dw ? dw->dwfl_linux_proc_find_elf : NULL,
					   .find_debuginfo = find_no_debuginfo };
	Dwfl *session = dw ? dw->dwfl_begin(&callbacks) : NULL;

	if (session) {
		dw->dwfl_linux_proc_report(session, getpid());
		dw->dwfl_report_end(session, NULL, NULL);
	}
	describe(dw, session, job->stack, job->text);
	if (session)
		dw->dwfl_end(session);
}

/* libdw takes over 150 KiB of stack to read a table of lines. */
void sv_origin_describe(struct sv_symbols *symbols, const struct sv_origin *origin,
			struct sv_origin_text *text)
{
	struct description job = { symbols->libdw, origin->stack, text };
	int cancel_state;

	text->text[0] = '\0';
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (origin->stack)
		sv_call_on_spare_stack(describe_in_session, &job);
	pthread_setcancelstate(cancel_state, NULL);
	if (!text->text[0])
		(void)snprintf(text->text, sizeof(text->text), "an unknown place");
}

const char *sv_origin_text(struct sv_symbols *symbols, struct sv_origin origin)
{
	struct sv_stack *stack = (struct sv_stack *)origin.stack;
	struct sv_origin_text text;

	if (stack && !stack->text) {
		sv_origin_describe(symbols, &origin, &text);
		stack->text = strdup(text.text);
	}
	return stack && stack->text ? stack->text : "an unknown place";
}
