#include "preload/regime.h"

#include <pthread.h>

struct regime regime;

static void end(void)
{
    regime.capped = regime.paced = regime.swaps = regime.counted = false;
}

void regime_begin(void)
{
    regime.terms = terms_from_agarun();
    regime.capped = regime.terms.capped || regime.terms.automatic;
    regime.paced = regime.capped && !regime.terms.mps;
    regime.swaps = regime.terms.swap;
    regime.counted = regime.capped || regime.swaps;
    pthread_atfork(NULL, NULL, end);
}
