/* What a command says of an answer from the accounts that is marked "behind". */
#pragma once

#include "common/text.h"

static inline void behind_say(void)
{
    text_say("the latest records are missing, because the broker cannot write them; "
             "'gpu_assigner status' says why");
}
