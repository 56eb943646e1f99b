#include "link/ring.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/guard.h"
#include "packet/slot.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Since Linux 5.14. */
#endif

enum {
	URGENT_ROOM = 8 * 1024,
	MAX_OVERHEAD = 3 * SV_CACHE_LINE,
	ALIGNED_FROM = 256, /* A payload this long starts on a cache line. */
	ACK_ONLY = 0xff,    /* In mtu_shift: the record has no packet. */
	END_OF_LAP = 0xfe,  /* Likewise, and the next record is the ring's first. */
	MAX_MTU_SHIFT = 12,
	SHORT_LAP = 32 * 1024,
	SHORTCUT_MAX_LAG = 8 * 1024,
	SHORTCUT_MAX_PAYLOAD = 1024,
	BACKING_STEP = 64 * 1024, /* A multiple of any page size. */
	LAPS_TO_GROW = 16,
	MAX_MEDIUM_RINGS = 16,
	MAX_LARGE_RINGS = 4,
};

/* A held ACK: a serial number, and the low bits of the QP number, the MSN and the PSN. */
enum {
	ACK_SERIAL_SHIFT = 56,
	ACK_QP_SHIFT = 40,
	ACK_MSN_SHIFT = 24
};

/* Serial numbers skip 0, so that a held ACK is never all zeroes. */
static uint8_t next_serial(uint8_t serial)
{
	serial++;
	return serial + !serial;
}

int sv_ring_create(void)
{
	struct rlimit size;

	/* The kernel would answer with SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur < sizeof(struct sv_ring)) {
		errno = EFBIG;
		return -1;
	}

	int fd = sv_fd_own(memfd_create("softverbs-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));

	if (fd >= 0 && (ftruncate(fd, sizeof(struct sv_ring)) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
		sv_fd_close(&fd);
	return fd;
}

struct sv_ring *sv_ring_map(int fd, struct sv_ring *place)
{
	int seals = fcntl(fd, F_GET_SEALS);

	/* A file that could shrink would turn our reads into SIGBUS. */
	if (seals < 0 || !(seals & F_SEAL_SHRINK) ||
	    lseek(fd, 0, SEEK_END) != (off_t)sizeof(struct sv_ring)) {
		errno = EPROTO;
		return NULL;
	}

	void *ring = mmap(place, sizeof(struct sv_ring), PROT_READ | PROT_WRITE,
			  MAP_SHARED | (place ? MAP_FIXED : 0), fd, 0);

	return ring == MAP_FAILED ? NULL : ring;
}

void sv_ring_vacate(struct sv_ring *ring)
{
	(void)mmap(ring, sizeof(*ring), PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

void sv_ring_unmap(struct sv_ring *ring)
{
	munmap(ring, sizeof(*ring));
}

void sv_ring_start_writing(struct sv_ring_writer *writer, struct sv_ring *ring,
			   struct sv_ring_budget *budget)
{
	*writer = (struct sv_ring_writer){ .ring = ring,
					   .next = (void *)ring->records,
					   .limit = SV_RING_SMALL,
					   .backed = SV_RING_LARGE,
					   .budget = budget };
}

void sv_ring_stop_writing(struct sv_ring_writer *writer)
{
	if (writer->limit == SV_RING_LARGE)
		atomic_fetch_sub(&writer->budget->large, 1);
	else if (writer->limit == SV_RING_MEDIUM)
		atomic_fetch_sub(&writer->budget->medium, 1);
	writer->limit = SV_RING_SMALL;
	writer->clear_until = 0;
	writer->backed = SV_RING_LARGE;
	writer->full_laps = 0;
}

void sv_ring_start_reading(struct sv_ring_reader *reader, struct sv_ring *ring)
{
	/* A poller without the lock may be reading this, and it never changes. */
	if (!reader->ring)
		reader->ring = ring;
	atomic_store_explicit(&reader->position, 0, memory_order_relaxed);
	atomic_store_explicit(&reader->ack_serial, next_serial(0), memory_order_relaxed);
}

static bool claim(_Atomic uint32_t *count, uint32_t most)
{
	if (atomic_fetch_add(count, 1) < most)
		return true;
	atomic_fetch_sub(count, 1);
	return false;
}

static void grow(struct sv_ring_writer *writer)
{
	uint32_t limit = writer->limit;

	if (claim(&writer->budget->large, MAX_LARGE_RINGS))
		limit = SV_RING_LARGE;
	else if (limit == SV_RING_SMALL && claim(&writer->budget->medium, MAX_MEDIUM_RINGS))
		limit = SV_RING_MEDIUM;
	writer->full_laps = 0;
	if (limit == writer->limit)
		return;
	sv_ring_stop_writing(writer);
	writer->limit = limit;
	writer->backed = BACKING_STEP;
}

bool sv_ring_sweep(struct sv_ring_writer *writer)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	bool idle = writer->position == writer->swept_at;

	writer->has_pages |= !idle;
	writer->swept_at = writer->position;
	/* Acquire: the reader has finished with all the records. Zeroes are no stamp to it. */
	if (idle && writer->has_pages &&
	    atomic_load_explicit(&writer->ring->consumed, memory_order_acquire) ==
		    writer->position) {
		syscall(SYS_madvise, (uint8_t *)writer->ring + page,
			(sizeof(*writer->ring) - page) & -page, MADV_REMOVE);
		sv_ring_stop_writing(writer);
		writer->has_pages = false;
	}
	return writer->has_pages;
}

static uint32_t rest_of_lap(uint64_t position)
{
	return SV_RING_LARGE - (position & SV_RING_MASK);
}

static uint32_t payload_offset(uint8_t opcode, uint32_t length)
{
	uint32_t offset = (uint32_t)sizeof(struct sv_record) + sv_opcodes[opcode].header_size;

	if (sv_opcode_service(opcode) == SV_SERVICE_UD)
		offset += sizeof(struct sv_route);
	return length >= ALIGNED_FROM ? SV_ALIGN_UP(offset, SV_CACHE_LINE) : offset;
}

/* The line after the record must be free too, since its stamp may have to be cleared. */
static uint32_t room_for(uint32_t length, bool urgent)
{
	return length + MAX_OVERHEAD + SV_CACHE_LINE + (urgent ? 0 : URGENT_ROOM);
}

static SV_INLINE bool is_free_until(struct sv_ring_writer *writer, uint64_t end)
{
	if (sv_likely(end - writer->consumed <= SV_RING_LARGE))
		return true;
	/* Acquire: pairs with the reader's release of its position. */
	writer->consumed = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
	return end - writer->consumed <= SV_RING_LARGE;
}

/* Whether a record must wait for the next lap. It must fit there before the mark that ends this. */
static SV_INLINE bool is_past_limit(const struct sv_ring_writer *writer, uint32_t length)
{
	uint32_t offset = writer->position & SV_RING_MASK;

	return sv_unlikely(offset + length > writer->limit) && writer->limit < SV_RING_LARGE &&
	       offset >= room_for(length, false);
}

static bool next_lap_has_room(struct sv_ring_writer *writer, uint32_t length)
{
	return is_free_until(writer, writer->position + rest_of_lap(writer->position) +
					     room_for(length, false));
}

bool sv_ring_has_room(struct sv_ring_writer *writer, uint32_t length, bool urgent)
{
	if (!urgent && is_past_limit(writer, length))
		return next_lap_has_room(writer, length);
	return is_free_until(writer, writer->position + room_for(length, urgent));
}

static SV_INLINE void publish(struct sv_ring_writer *writer, struct sv_record *record,
			      uint32_t size)
{
	uint64_t position = writer->position;

	record->held_ack = writer->held_ack;
	writer->held_ack = 0;
	writer->position += size;
	writer->next = (void *)&writer->ring->records[writer->position & SV_RING_MASK];
	/* Where the reader looks next, an earlier lap's payload could pass for a stamp. */
	if (writer->position < writer->clean_from || writer->position >= writer->shortcut_at)
		atomic_store_explicit(&writer->next->stamp, 0, memory_order_relaxed);
	/* Release: the whole record must be visible before the reader sees its stamp. */
	atomic_store_explicit(&record->stamp, sv_ring_stamp(position), memory_order_release);
}

static void end_lap(struct sv_ring_writer *writer)
{
	struct sv_record *record = writer->next;

	record->mtu_shift = END_OF_LAP;
	publish(writer, record, rest_of_lap(writer->position));
	writer->took_shortcut = true;
}

/* Comes before a record, once in a lap. After a shortcut there is room for that record. */
static SV_NOINLINE void consider_shortcut(struct sv_ring_writer *writer, uint32_t length)
{
	uint64_t position = writer->position;
	uint64_t lap_end = position + rest_of_lap(position);

	if ((position & SV_RING_MASK) < SHORT_LAP) {
		writer->shortcut_at = lap_end - SV_RING_LARGE + SHORT_LAP;
		return;
	}
	writer->shortcut_at = lap_end + SHORT_LAP;
	writer->consumed = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
	if (length <= SHORTCUT_MAX_PAYLOAD && position - writer->consumed <= SHORTCUT_MAX_LAG) {
		end_lap(writer);
	} else if (writer->took_shortcut) {
		/* The lines that were passed over may hold anything, of any age. */
		writer->clean_from = SV_MAX(writer->clean_from, lap_end);
		writer->took_shortcut = false;
	}
}

static SV_NOINLINE void reach_limit(struct sv_ring_writer *writer, uint32_t length)
{
	if (writer->full_laps >= LAPS_TO_GROW)
		grow(writer);
	if (is_past_limit(writer, length) && next_lap_has_room(writer, length)) {
		end_lap(writer);
		writer->full_laps++;
	}
}

/* Up to where none of the checks below can matter, as things stand. */
static uint64_t clear_until(const struct sv_ring_writer *writer)
{
	uint64_t limit = (writer->position & ~(uint64_t)SV_RING_MASK) + writer->limit;
	uint64_t room = writer->consumed + SV_RING_LARGE - room_for(0, false);

	return SV_MIN(SV_MIN(limit, room), writer->shortcut_at);
}

static SV_NOINLINE bool make_room(struct sv_ring_writer *writer, uint32_t length, bool urgent)
{
	writer->clear_until = 0;
	if (writer->position >= writer->shortcut_at)
		consider_shortcut(writer, length);
	if (is_past_limit(writer, length)) {
		reach_limit(writer, length);
		if (!urgent && is_past_limit(writer, length))
			return false;
	}
	if (!is_free_until(writer, writer->position + room_for(length, urgent)))
		return false;
	writer->clear_until = clear_until(writer);
	return true;
}

/* Whether the next record may be written. An urgent one may pass the limit. */
static SV_INLINE bool find_room(struct sv_ring_writer *writer, uint32_t length, bool urgent)
{
	return sv_likely(writer->position + length < writer->clear_until) ||
	       make_room(writer, length, urgent);
}

static SV_INLINE bool copy_piece(uint8_t *to, struct iovec piece, bool may_fault)
{
	if (may_fault)
		return sv_guard_gather_one(to, piece);
	sv_copy(to, piece.iov_base, piece.iov_len);
	return true;
}

static SV_INLINE bool copy_payload(enum sv_instance in, struct sv_ring_writer *writer, uint8_t *to,
				   const struct sv_outgoing *outgoing)
{
	if (sv_is_short(in))
		return !outgoing->iov_count ||
		       copy_piece(to, outgoing->iov[0], outgoing->may_fault);
	if (sv_unlikely(outgoing->packet.length >= SV_BULK_FROM) && outgoing->iov_count == 1 &&
	    outgoing->iov->iov_base != SV_IOV_VOID)
		return sv_bulk_write(&writer->bulk, to, outgoing->iov);
	if (outgoing->may_fault)
		return sv_guard_gather(to, outgoing->iov, outgoing->iov_count);
	for (unsigned int i = 0; i < outgoing->iov_count; to += outgoing->iov[i++].iov_len)
		sv_copy(to, outgoing->iov[i].iov_base, outgoing->iov[i].iov_len);
	return true;
}

/* As a ring grows, a fault for each page would cost more than the copy. This may fail. */
static SV_NOINLINE void back_more(struct sv_ring_writer *writer)
{
	int saved = errno;

	(void)madvise((uint8_t *)writer->ring + writer->backed, BACKING_STEP, MADV_POPULATE_WRITE);
	writer->backed += BACKING_STEP;
	if (writer->backed >= writer->limit)
		writer->backed = SV_RING_LARGE;
	errno = saved;
}

static SV_INLINE void follow_long_record(struct sv_ring_writer *writer)
{
	writer->clean_from = writer->position + SV_RING_LARGE;
	if (sv_unlikely((writer->position & SV_RING_MASK) + BACKING_STEP / 4 > writer->backed) &&
	    writer->backed < SV_RING_LARGE)
		back_more(writer);
}

enum sv_send_result sv_ring_write(enum sv_instance in, struct sv_ring_writer *writer,
				  const struct sv_outgoing *outgoing, bool urgent)
{
	const struct sv_packet *packet = &outgoing->packet;

	if (sv_unlikely(!find_room(writer, packet->length, urgent)))
		return SV_SEND_FULL;

	struct sv_record *record = writer->next;
	uint32_t offset = payload_offset(packet->opcode, packet->length);
	uint32_t size = SV_ALIGN_UP(offset + packet->length, SV_CACHE_LINE);

	/* The reader is spinning on the first line, so that one is written last and all at once. */
	if (sv_unlikely(!copy_payload(in, writer, (uint8_t *)record + offset, outgoing))) {
		writer->clean_from = writer->position + size + SV_RING_LARGE;
		return SV_SEND_FAULT;
	}

	size_t header_size = sv_packet_write_headers(packet, record->headers);

	if (sv_opcode_service(packet->opcode) == SV_SERVICE_UD)
		memcpy(record->headers + header_size, outgoing->route, sizeof(*outgoing->route));
	record->length = (uint16_t)packet->length;
	record->mtu_shift = sv_packet_count(packet) > 1 ? packet->mtu_shift : 0;
	publish(writer, record, size);
	if (size > SV_CACHE_LINE)
		follow_long_record(writer);
	return SV_SEND_DONE;
}

void sv_ring_hold_ack(struct sv_ring_writer *writer, const struct sv_packet *ack)
{
	writer->ack_serial = next_serial(writer->ack_serial);
	writer->held_ack = (uint64_t)writer->ack_serial << ACK_SERIAL_SHIFT |
			   (uint64_t)(uint16_t)ack->dest_qp << ACK_QP_SHIFT |
			   (uint64_t)(uint16_t)ack->msn << ACK_MSN_SHIFT | ack->psn;
	/* Release: a reader that sees this also sees the records before it. */
	atomic_store_explicit(&writer->ring->held_ack, writer->held_ack, memory_order_release);
}

bool sv_ring_release_ack(struct sv_ring_writer *writer)
{
	if (!find_room(writer, 0, true))
		return false;

	struct sv_record *record = writer->next;

	record->mtu_shift = ACK_ONLY;
	publish(writer, record, SV_CACHE_LINE);
	return true;
}

/* A held ACK can be seen twice, and a repeat could acknowledge a later use of the same PSN. */
static bool is_new_ack(const struct sv_ring_reader *reader, uint64_t ack)
{
	return ack >> ACK_SERIAL_SHIFT ==
	       atomic_load_explicit(&reader->ack_serial, memory_order_relaxed);
}

static bool take_ack(struct sv_ring_reader *reader, uint64_t ack)
{
	if (!is_new_ack(reader, ack))
		return false;
	atomic_store_explicit(&reader->ack_serial, next_serial((uint8_t)(ack >> ACK_SERIAL_SHIFT)),
			      memory_order_relaxed);
	return true;
}

void sv_ring_unpack_ack(const struct sv_ring_reader *reader, uint64_t ack,
			struct sv_incoming *incoming)
{
	struct sv_packet *packet = &incoming->packet;

	packet->opcode = SV_SERVICE_RC | SV_OP_ACK;
	packet->flags = 0;
	packet->mtu_shift = 0;
	packet->syndrome = SV_SYNDROME_ACK;
	packet->pkey = SV_DEFAULT_PKEY;
	packet->dest_qp = (uint32_t)reader->slot << SV_SLOT_SHIFT |
			  (uint32_t)(ack >> ACK_QP_SHIFT) % SV_SLOT_SIZE;
	packet->psn = ack & SV_PSN_MASK;
	packet->length = 0;
	packet->msn = (uint16_t)(ack >> ACK_MSN_SHIFT);
	incoming->payload = reader->ring->records;
	incoming->route = NULL;
}

bool sv_ring_holds_ack(const struct sv_ring_reader *reader)
{
	return is_new_ack(reader,
			  atomic_load_explicit(&reader->ring->held_ack, memory_order_relaxed));
}

bool sv_ring_take_held_ack(struct sv_ring_reader *reader, uint64_t *ack)
{
	*ack = atomic_load_explicit(&reader->ring->held_ack, memory_order_acquire);
	return !sv_ring_has_record(reader) && take_ack(reader, *ack);
}

static SV_INLINE bool take_packet(struct sv_ring_reader *reader, const struct sv_record *record,
				  uint8_t opcode, uint8_t mtu_shift, struct sv_incoming *incoming)
{
	struct sv_packet *packet = &incoming->packet;
	size_t header_size =
		sv_packet_read_headers_of(opcode, packet, record->headers, SV_MAX_HEADER_SIZE);

	if (sv_unlikely(!header_size))
		return false;
	packet->length = *(const volatile uint16_t *)&record->length;
	packet->mtu_shift = mtu_shift;

	uint32_t offset = payload_offset(opcode, packet->length);

	reader->record_size = SV_ALIGN_UP(offset + packet->length, SV_CACHE_LINE);
	incoming->payload = (const uint8_t *)record + offset;
	incoming->route = NULL;
	if (sv_opcode_service(opcode) == SV_SERVICE_UD) {
		memcpy(&reader->route, record->headers + header_size, sizeof(reader->route));
		incoming->route = &reader->route;
	}
	return reader->record_size <= SV_RING_MAX_RECORD && mtu_shift <= MAX_MTU_SHIFT &&
	       (!packet->length || (sv_packet_flags(packet) & SV_HAS_PAYLOAD));
}

bool sv_ring_take_carried_ack(struct sv_ring_reader *reader, const struct sv_record *record,
			      uint64_t *ack)
{
	*ack = *(const volatile uint64_t *)&record->held_ack;
	return take_ack(reader, *ack);
}

static uint8_t opcode_of(const struct sv_record *record)
{
	return *(const volatile uint8_t *)record->headers;
}

enum sv_instance sv_record_instance(const struct sv_record *record)
{
	return *(const volatile uint8_t *)&record->mtu_shift ? SV_GENERAL
							     : (enum sv_instance)opcode_of(record);
}

enum sv_read_result sv_ring_read(enum sv_instance in, struct sv_ring_reader *reader,
				 const struct sv_record *record, struct sv_incoming *incoming)
{
	uint8_t mtu_shift = sv_is_short(in) ? 0 : *(const volatile uint8_t *)&record->mtu_shift;

	if (mtu_shift < END_OF_LAP) {
		uint8_t opcode = sv_is_short(in) ? (uint8_t)in : opcode_of(record);

		return take_packet(reader, record, opcode, mtu_shift, incoming) ? SV_RING_PACKET
										: SV_RING_GARBAGE;
	}
	reader->record_size =
		mtu_shift == ACK_ONLY ? SV_CACHE_LINE : rest_of_lap(sv_ring_position(reader));
	return SV_RING_NO_PACKET;
}
