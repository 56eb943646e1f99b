#include "check/origin.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <errno.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Enough to get past our own frames, and a sanitizer's. */
#define MOST_FRAMES 32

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

	*symbols = (struct sv_symbols){ own.start, own.end, load_libdw() };
	/* The first call loads the unwinder. */
	backtrace(&frame, 1);
}

void sv_origin_take(const struct sv_symbols *symbols, struct sv_origin *origin)
{
	void *frames[MOST_FRAMES];
	int count = backtrace(frames, MOST_FRAMES);
	size_t kept = 0;
	bool inside = false;

	*origin = (struct sv_origin){ 0 };
	for (int i = 0; i < count && kept < SV_COUNT_OF(origin->calls); i++) {
		/* The byte before a return address belongs to the call. */
		uintptr_t call = (uintptr_t)frames[i] - 1;

		if (call >= symbols->own_start && call < symbols->own_end)
			inside = true;
		else if (inside)
			origin->calls[kept++] = call;
	}
}

static const char *file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static bool is_in_verbs_header(const struct place *place)
{
	return place->file && strstr(place->file, "infiniband/verbs.h");
}

static Dwarf_Word number_of(const struct sv_libdw *dw, Dwarf_Die *scope, unsigned int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	dw->dwarf_formudata(dw->dwarf_attr(scope, name, &attribute), &value);
	return value;
}

/* Names the function that a line is in, stepping out of those inlined from <verbs.h>. */
static void follow_scopes(const struct sv_libdw *dw, Dwarf_Die *unit, Dwarf_Die *scopes, int count,
			  struct place *place)
{
	Dwarf_Files *files;

	for (Dwarf_Die *scope = scopes; scope < scopes + count; scope++) {
		int tag = dw->dwarf_tag(scope);

		if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_subprogram)
			continue;
		if (tag == DW_TAG_subprogram || !is_in_verbs_header(place) ||
		    dw->dwarf_getsrcfiles(unit, &files, NULL) != 0) {
			const char *name = dw->dwarf_diename(scope);

			place->function = name ? name : place->function;
			return;
		}
		place->file =
			dw->dwarf_filesrc(files, number_of(dw, scope, DW_AT_call_file), NULL, NULL);
		place->line = (int)number_of(dw, scope, DW_AT_call_line);
	}
}

static struct place look_up(const struct sv_libdw *dw, Dwfl *session, uintptr_t call)
{
	Dwfl_Module *module = session ? dw->dwfl_addrmodule(session, call) : NULL;
	struct place place = { 0 };
	Dwarf_Die *innermost = NULL;
	Dwarf_Die *scopes = NULL;
	Dwarf_Addr bias;

	if (!module)
		return place;
	place.function = dw->dwfl_module_addrname(module, call);
	place.file = dw->dwfl_lineinfo(dw->dwfl_module_getsrc(module, call), NULL, &place.line,
				       NULL, NULL, NULL);

	Dwarf_Die *unit = dw->dwfl_module_addrdie(module, call, &bias);

	if (unit && dw->dwarf_getscopes(unit, call - bias, &innermost) > 0) {
		int count = dw->dwarf_getscopes_die(innermost, &scopes);

		follow_scopes(dw, unit, scopes, SV_MAX(count, 0), &place);
	}
	free(innermost);
	free(scopes);
	return place;
}

static void append_place(struct sv_origin_text *text, const struct place *place, uintptr_t call)
{
	size_t used = strlen(text->text);
	const char *from = used ? ", from " : "";
	struct module module = module_at(call);
	char where[96];

	if (place->file)
		(void)snprintf(where, sizeof(where), "%.64s:%d", file_name(place->file),
			       place->line);
	else
		(void)snprintf(where, sizeof(where), "%.64s+%#" PRIxPTR, file_name(module.path),
			       call - module.base);
	if (place->function)
		(void)snprintf(text->text + used, sizeof(text->text) - used, "%s%.64s (%s)", from,
			       place->function, where);
	else
		(void)snprintf(text->text + used, sizeof(text->text) - used, "%s%s", from, where);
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

static void describe(const struct sv_libdw *dw, Dwfl *session, const struct sv_origin *origin,
		     struct sv_origin_text *text)
{
	for (size_t i = 0; i < SV_COUNT_OF(origin->calls) && origin->calls[i]; i++) {
		struct place place = look_up(dw, session, origin->calls[i]);

		if (!is_in_verbs_header(&place))
			append_place(text, &place, origin->calls[i]);
		if (place.function && strcmp(place.function, "main") == 0)
			return;
	}
}

/* The session is not kept, because it holds descriptors, and libraries come and go. */
void sv_origin_describe(struct sv_symbols *symbols, const struct sv_origin *origin,
			struct sv_origin_text *text)
{
	const struct sv_libdw *dw = symbols->libdw;
	const Dwfl_Callbacks callbacks = { .find_elf = dw ? dw->dwfl_linux_proc_find_elf : NULL,
					   .find_debuginfo = find_no_debuginfo };
	Dwfl *session = dw ? dw->dwfl_begin(&callbacks) : NULL;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (session) {
		dw->dwfl_linux_proc_report(session, getpid());
		dw->dwfl_report_end(session, NULL, NULL);
	}
	text->text[0] = '\0';
	describe(dw, session, origin, text);
	if (!text->text[0])
		(void)snprintf(text->text, sizeof(text->text), "an unknown place");
	if (session)
		dw->dwfl_end(session);
	pthread_setcancelstate(cancel_state, NULL);
}
