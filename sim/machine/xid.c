/* The Xid ring. A listener that falls a whole ring behind loses the oldest. */
#include "machine/xid.h"

union record {
    uint64_t word;
    struct {
        uint32_t number; /* counts from 1 */
        uint32_t xid;
    };
};

void xid_raise(struct gpu *gpu, uint32_t xid)
{
    bool written = false;
    while (!written) {
        uint32_t count = gpu->xid_count;
        _Atomic uint64_t *slot = &gpu->xids[count % GPU_XID_RING];
        union record old = {*slot};
        union record record = {.number = count + 1, .xid = xid};
        written =
            old.number <= count && atomic_compare_exchange_strong(slot, &old.word, record.word);
        /* Also on behalf of a writer that filled the slot and then died. */
        atomic_compare_exchange_strong(&gpu->xid_count, &count, count + 1);
    }
}

bool xid_next(struct gpu *gpu, uint32_t *cursor, uint32_t *xid)
{
    while (*cursor < gpu->xid_count) {
        union record record = {gpu->xids[*cursor % GPU_XID_RING]};
        if (record.number == ++*cursor) {
            *xid = record.xid;
            return true;
        }
    }
    return false;
}
