#include "broker/persist/registration.h"

#include "wire/names.h"

#define LARGEST_ID (UINT64_C(1) << 40) /* anyone can take a name, and ids must not run out */

struct search {
    const struct cards *cards;
    struct roll *roll;
    void (*found)(uint64_t member, int gpu, void *context);
    void *context;
};

static void note_presence(struct roll *roll, const struct sighting *sighting)
{
    if (sighting->job > LARGEST_ID || sighting->member > LARGEST_ID ||
        g_hash_table_contains(roll->entries, &sighting->member))
        return;

    struct roll_entry *entry = g_new(struct roll_entry, 1);
    *entry = (struct roll_entry){.member = sighting->member, .job = sighting->job, .awaited = true};
    g_hash_table_add(roll->entries, entry);
    roll->awaited++;
    roll->last_job = MAX(roll->last_job, entry->job);
    roll->last_member = MAX(roll->last_member, entry->member);
}

static void note_sighting(const struct sighting *sighting, void *context)
{
    const struct search *search = context;

    if (sighting->port != search->cards->port)
        return;
    if (sighting->kind == SIGHTED_PRESENCE && search->roll)
        note_presence(search->roll, sighting);

    int gpu =
        sighting->kind == SIGHTED_MARK ? survey_index(search->cards->machine, sighting->uuid) : -1;
    if (gpu >= 0 && search->found)
        search->found(sighting->member, gpu, search->context);
}

/* Twice, since a listing can skip a socket while others come and go. */
static void search_names(struct search search)
{
    names_survey(note_sighting, &search);
    names_survey(note_sighting, &search);
}

void roll_visit_marks(const struct cards *cards,
                      void (*found)(uint64_t member, int gpu, void *context), void *context)
{
    search_names((struct search){.cards = cards, .found = found, .context = context});
}

static void note_mark(uint64_t member, int gpu, void *entries)
{
    struct roll_entry *entry = g_hash_table_lookup(entries, &member);

    if (entry)
        entry->marked |= gpu_set_of(gpu);
}

void roll_open(struct roll *roll, const struct cards *cards)
{
    *roll =
        (struct roll){.entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
    search_names((struct search){.cards = cards, .roll = roll});
    if (roll->awaited)
        roll_visit_marks(cards, note_mark, roll->entries);
}

void roll_close(struct roll *roll)
{
    if (roll->entries)
        g_hash_table_destroy(roll->entries);
}

const struct roll_entry *roll_entry_of(const struct roll *roll, uint64_t member)
{
    return g_hash_table_lookup(roll->entries, &member);
}

const struct roll_entry *roll_find(const struct roll *roll, uint64_t job, uint64_t member)
{
    const struct roll_entry *entry = roll_entry_of(roll, member);

    return entry && entry->job == job ? entry : NULL;
}

void roll_excuse(struct roll *roll, uint64_t member)
{
    struct roll_entry *entry = g_hash_table_lookup(roll->entries, &member);

    if (!entry || !entry->awaited)
        return;
    entry->awaited = false;
    roll->awaited--;
}
