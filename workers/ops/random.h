/* The numbers that torch's CPU generator gives for a seed, so that a native step draws the very
 * parameters that torchvision would draw for the same sample. */
#ifndef HR_WORKERS_OPS_RANDOM_H
#define HR_WORKERS_OPS_RANDOM_H

#include <stdint.h>

#define HR_RANDOM_WORDS 624

typedef struct hr_random {
    uint32_t words[HR_RANDOM_WORDS];
    unsigned next, draws;
} hr_random;

/* Like torch, it uses the seed's low 32 bits. */
void hr_random_seed(hr_random *random, uint64_t seed);
/* torch.empty(1).uniform_(low, high) */
float hr_random_uniform(hr_random *random, float low, float high);
/* torch.randint(0, bound, (1,)), for a bound from 1 to 2^24 */
int hr_random_below(hr_random *random, int bound);

#endif
