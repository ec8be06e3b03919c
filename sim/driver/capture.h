/* Stream capture: work that goes into a graph, and what is forbidden meanwhile. */
#pragma once

#include "driver/graph.h"

/* What an event remembers of being recorded in a capture. */
struct capture_point {
    uint64_t capture; /* its id, or 0 */
    struct nodes nodes;
};

/* These three are for a stream that is capturing. */
CUresult capture_action(CUstream stream, const struct action *action);
CUresult capture_work(CUstream stream, const struct work *work);
CUresult capture_record(CUstream stream, struct capture_point *point);

/* Makes a stream wait for the point, which draws it into the capture. */
CUresult capture_wait(CUstream stream, const struct capture_point *point);

/* Invalidates the stream's capture, and returns `result`. */
CUresult capture_ruin(CUstream stream, CUresult result);

/* Each of these fails, and invalidates the captures concerned, if the call conflicts with any. */
CUresult capture_forbid(CUstream stream);
CUresult capture_forbid_context(CUcontext context);
CUresult capture_forbid_point(const struct capture_point *point, CUresult result);
CUresult capture_check_legacy(CUstream stream);
CUresult capture_check_unsafe(void); /* for calls that the capture's mode decides on */

/* The stream is about to be destroyed. */
void capture_leave(CUstream stream);
