/*
 * A ring of packets in shared memory, with one writer and one reader and no shared lock.
 *
 * A record starts on a cache line with a stamp that depends on its position, so a small packet is
 * announced and delivered by a single line. The reader trusts nothing in the ring.
 *
 * An ACK on its own would cost the reply behind it a line's round trip, so the writer may instead
 * hold it: in a line of its own that the reader seldom looks at, and again in the next record.
 * It is in the reader's reach from the first moment, even if the writer is killed.
 *
 * A ring costs what it carries. A lap ends early: after a few pages while small records are read as
 * fast as they come, and otherwise at the writer's limit. That grows for a stream, within a budget
 * for the process, and a ring that lies idle gives its pages back.
 */
#ifndef SV_LINK_RING_H
#define SV_LINK_RING_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"
#include "link/bulk.h"
#include "link/link.h"

/* The limits of a lap. */
#define SV_RING_SMALL (72U * 1024)
#define SV_RING_MEDIUM (256U * 1024)
/* Outlasts the reader's own cache: a line that is still there can be thrice as dear to write. */
#define SV_RING_LARGE (2U * 1024 * 1024)
#define SV_RING_MASK (SV_RING_LARGE - 1)
#define SV_RING_MAX_RECORD (64U * 1024)
/* Twice a cache line, since processors fetch lines in pairs. */
#define SV_RING_APART 128

/* What the reader needs of the writer after a packet. */
enum sv_doorbell {
	SV_DOORBELL_DRAINING, /* Nothing: it will look again soon. */
	SV_DOORBELL_POLLED,   /* A wake-up, unless the program would poll for the packet. */
	SV_DOORBELL_ASLEEP,   /* A wake-up. */
};

static inline bool sv_doorbell_rings(enum sv_doorbell state, bool one_sided)
{
	return state == SV_DOORBELL_ASLEEP || (state == SV_DOORBELL_POLLED && one_sided);
}

struct sv_ring {
	_Alignas(SV_RING_APART) _Atomic uint64_t consumed; /* Positions count bytes for ever. */
	_Alignas(SV_RING_APART) _Atomic uint32_t doorbell;
	_Alignas(SV_RING_APART) _Atomic uint32_t wants_room;
	_Alignas(SV_RING_APART) _Atomic uint64_t held_ack;
	/* A record that passes the end of a lap runs on, so it is always in one piece. */
	_Alignas(SV_RING_APART) uint8_t records[SV_RING_LARGE + SV_RING_MAX_RECORD];
};

/* Followed by the transport headers in wire form, by the route for UD, and by the payload. */
struct sv_record {
	_Atomic uint32_t stamp;
	uint16_t length;
	uint8_t mtu_shift;
	uint8_t reserved;
	uint64_t held_ack; /* Comes before this record's packet, or 0. */
	uint8_t headers[];
};

static_assert(sizeof(struct sv_record) == 16, "the record header is part of the protocol");
static_assert(sizeof(struct sv_route) == 40, "the route is part of the protocol");
static_assert(SV_MAX_BURST + 1024 <= SV_RING_MAX_RECORD, "a forwarded burst fits one record");

/* How many of a process's rings have grown. Its shards share it. */
struct sv_ring_budget {
	_Atomic uint32_t medium;
	_Atomic uint32_t large;
};

struct sv_ring_writer {
	struct sv_ring *ring;
	uint32_t limit;	 /* A record that would end past this offset begins a new lap. */
	uint32_t backed; /* So many bytes of the mapping have been given their pages. */
	uint64_t position;
	struct sv_record *next; /* At `position`. */
	uint64_t consumed;	/* As last seen. */
	uint64_t clear_until;	/* A payload that would end before this is known to fit. */
	uint64_t clean_from;	/* Lines before this position may begin with an old payload. */
	uint64_t shortcut_at;	/* Where the lap may next end early. */
	bool took_shortcut;
	uint64_t held_ack; /* Not yet in a record, or 0. */
	uint8_t ack_serial;
	uint32_t full_laps; /* That ended at the limit, since that last changed. */
	uint64_t swept_at;  /* The position at the last sweep. */
	bool has_pages;
	struct sv_ring_budget *budget;
	struct sv_bulk_writer bulk;
};

struct sv_ring_reader {
	struct sv_ring *ring;
	_Atomic uint64_t position;  /* Also read without the engine's lock. */
	_Atomic uint8_t ack_serial; /* Likewise. Of the next held ACK to deliver. */
	uint16_t slot;		    /* The reader's, that the ring leads to. */
	uint32_t record_size;	    /* Of the record being delivered. */
	struct sv_route route;
};

enum sv_read_result {
	SV_RING_PACKET,
	SV_RING_NO_PACKET, /* The record only carries an ACK, or ends the lap. */
	SV_RING_GARBAGE,
};

/* A sealed memfd of the right size, or -1 with errno. */
int sv_ring_create(void);
/* Maps a ring, over `place` unless that is NULL. NULL with errno; EPROTO if it is no ring. */
struct sv_ring *sv_ring_map(int fd, struct sv_ring *place);
/* Frees the memory but keeps the addresses readable, for pollers that hold no lock. */
void sv_ring_vacate(struct sv_ring *ring);
void sv_ring_unmap(struct sv_ring *ring);

void sv_ring_start_writing(struct sv_ring_writer *writer, struct sv_ring *ring,
			   struct sv_ring_budget *budget);
/* Gives back the ring's share of the budget. */
void sv_ring_stop_writing(struct sv_ring_writer *writer);
void sv_ring_start_reading(struct sv_ring_reader *reader, struct sv_ring *ring);

/* Frees the pages of a ring that has been idle since the last sweep. True if it still has any. */
bool sv_ring_sweep(struct sv_ring_writer *writer);

/* Whether a packet of that payload fits. The last of the room is kept for `urgent` packets. */
bool sv_ring_has_room(struct sv_ring_writer *writer, uint32_t length, bool urgent);
enum sv_send_result sv_ring_write(enum sv_instance in, struct sv_ring_writer *writer,
				  const struct sv_outgoing *outgoing, bool urgent);
/* For a plain ACK of RC, while no other is held. */
void sv_ring_hold_ack(struct sv_ring_writer *writer, const struct sv_packet *ack);
/* Puts the held ACK in a record of its own. False if the ring is full. */
bool sv_ring_release_ack(struct sv_ring_writer *writer);

/* These take sv_ring_peek()'s record, in order. The packet is valid until sv_ring_advance(). */
bool sv_ring_take_carried_ack(struct sv_ring_reader *reader, const struct sv_record *record,
			      uint64_t *ack);
/* A single packet's opcode, whether or not that has a short instance; else SV_GENERAL. */
enum sv_instance sv_record_instance(const struct sv_record *record);
enum sv_read_result sv_ring_read(enum sv_instance in, struct sv_ring_reader *reader,
				 const struct sv_record *record, struct sv_incoming *incoming);
/* Takes an ACK that the writer holds, if the ring is otherwise empty. */
bool sv_ring_take_held_ack(struct sv_ring_reader *reader, uint64_t *ack);
void sv_ring_unpack_ack(const struct sv_ring_reader *reader, uint64_t ack,
			struct sv_incoming *incoming);
bool sv_ring_holds_ack(const struct sv_ring_reader *reader);

static inline const struct sv_record *sv_ring_to_read(const struct sv_ring_reader *reader,
						      uint64_t position)
{
	return (const void *)&reader->ring->records[position & SV_RING_MASK];
}

/*
 * Has the line that lies so many past the next record's travel here while a packet is built. It is
 * harmless on a writer that has no ring.
 */
static inline void sv_ring_prepare_write(const struct sv_ring_writer *writer, uint32_t lines)
{
	sv_prefetch_for_write((uintptr_t)writer->next + (uintptr_t)lines * SV_CACHE_LINE);
}

static inline uint32_t sv_ring_stamp(uint64_t position)
{
	return (uint32_t)(position / SV_CACHE_LINE) | 1U << 31;
}

static inline uint64_t sv_ring_position(const struct sv_ring_reader *reader)
{
	return atomic_load_explicit(&reader->position, memory_order_relaxed);
}

static inline void sv_ring_prepare_read(const struct sv_ring_reader *reader, uint32_t lines)
{
	__builtin_prefetch(sv_ring_to_read(reader, sv_ring_position(reader) +
							   (uint64_t)lines * SV_CACHE_LINE));
}

/* Whether the next record has come, which is then in *record. Needs no lock. */
static inline bool sv_ring_peek(const struct sv_ring_reader *reader,
				const struct sv_record **record)
{
	uint64_t position = sv_ring_position(reader);

	*record = sv_ring_to_read(reader, position);
	/* Acquire: pairs with the writer's release of the stamp. */
	return atomic_load_explicit(&(*record)->stamp, memory_order_acquire) ==
	       sv_ring_stamp(position);
}

static inline bool sv_ring_has_record(const struct sv_ring_reader *reader)
{
	const struct sv_record *record;

	return sv_ring_peek(reader, &record);
}

static inline void sv_ring_advance(struct sv_ring_reader *reader)
{
	atomic_store_explicit(&reader->position, sv_ring_position(reader) + reader->record_size,
			      memory_order_relaxed);
}

/* Gives the room back. */
static inline void sv_ring_publish_position(struct sv_ring_reader *reader)
{
	/* Release: the records were read before the writer may reuse them. */
	atomic_store_explicit(&reader->ring->consumed, sv_ring_position(reader),
			      memory_order_release);
}

#endif
