/* How jobs ended, by their ids. */
#include "store/inquiry.h"

#define IDS_MAX 1000

/* An id comes twice only if a broker could not read the store at its start. The later job counts.
 */
static json_t *ending_of(struct database *database, int64_t id)
{
    sqlite3_stmt *row =
        database_query(database,
                       "SELECT uid, name, ended, status, ending, submitted FROM jobs WHERE id = ?"
                       " ORDER BY record DESC",
                       "i", id);

    if (!database_step(database, row) || database_number(row, 2) < 0)
        return NULL;
    return json_pack("{s:I, s:o, s:o, s:I, s:o, s:s, s:I}", "id", (json_int_t)id, "uid",
                     inquiry_json_number(database_number(row, 0)), "name",
                     inquiry_json_text(row, 1), "ended", (json_int_t)database_number(row, 2),
                     "status", inquiry_json_number(database_number(row, 3)), "ending",
                     ending_names[(unsigned)sqlite3_column_int(row, 4) % ENDINGS], "submitted",
                     (json_int_t)database_number(row, 5));
}

int inquiry_read_endings(struct inquiry *inquiry, struct problem *problem)
{
    const json_t *ids = json_object_get(inquiry->arguments, "ids");

    if (!json_is_array(ids) || json_array_size(ids) > IDS_MAX)
        return problem_set(problem, "the request's 'ids' is not a list of at most %d", IDS_MAX);

    json_t *jobs = json_array();
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *job = ending_of(&inquiry->database, json_integer_value(json_array_get(ids, i)));

        if (job)
            json_array_append_new(jobs, job);
    }
    inquiry_append(inquiry, json_pack("{s:o}", "jobs", jobs));
    return 0;
}
