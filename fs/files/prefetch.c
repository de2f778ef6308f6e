#include "fs/files/prefetch.h"

#include "fs/files/chunk.h"
#include "fs/files/coherence.h"

enum {
    SCAN_OPENS = 3,    /* this many opens... */
    SCAN_GAP_MS = 100, /* ...no further apart make a scan */
    LOW_WATER = 12,    /* neighbours that should be on their way already */
    BATCH = 64,
};

static bool is_worth_fetching(const struct node *node)
{
    return S_ISREG(node->attr.mode) && node_is_current(node) && node->attr.size > 0 &&
           node->attr.size < SMALL_FILE_MAX && !node->file.chunks && !node->file.handles &&
           node->file.delivered < node->attr.size;
}

/* Programs that sort a listing start anywhere in it, so the order wraps around. */
static struct link *neighbour(const struct link *link, const struct link *start)
{
    struct link *next = link->hh.next ? link->hh.next : link->dir->dir.entries;
    return next == start ? NULL : next;
}

static bool is_running_low(const struct link *start)
{
    const struct link *link = start;
    for (int i = 0; i < LOW_WATER && (link = neighbour(link, start)); i++) {
        if (is_worth_fetching(link->node))
            return true;
    }
    return false;
}

static bool note_open(struct tree *tree)
{
    uint64_t now = uv_now(tree->mount->loop);
    tree->cold_opens = now - tree->last_cold_open <= SCAN_GAP_MS ? tree->cold_opens + 1 : 1;
    tree->last_cold_open = now;
    return tree->cold_opens >= SCAN_OPENS;
}

void prefetch_after(struct node *node)
{
    const struct link *start = node->names;
    if (!note_open(node->tree) || !start || !is_running_low(start))
        return;

    /* Fetching may cost the directory links, so the files are chosen first. */
    struct node *chosen[BATCH];
    size_t count = 0;
    const struct link *link = start;
    for (int i = 0; i < BATCH && (link = neighbour(link, start)); i++) {
        if (is_worth_fetching(link->node))
            chosen[count++] = node_ref(link->node);
    }
    for (size_t i = 0; i < count; i++) {
        if (is_worth_fetching(chosen[i]))
            chunk_fetch(chosen[i], NULL, 0, chosen[i]->attr.size + 1);
        node_unref(chosen[i]);
    }
}
