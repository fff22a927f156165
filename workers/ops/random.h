/* The numbers that torch's CPU generator gives, so that a native step draws the very parameters
 * that torchvision or torchaudio would draw for the same sample. */
#ifndef HR_WORKERS_OPS_RANDOM_H
#define HR_WORKERS_OPS_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_RANDOM_WORDS 624

typedef struct hr_random {
    uint64_t seed;
    bool has_words;
    unsigned next, ready; /* so many words from the next on are of the new generation already */
    unsigned draws;
    bool is_close; /* a draw's last bit, which torch may round otherwise, has decided something */
    uint32_t words[HR_RANDOM_WORDS];
} hr_random;

/* Like torch, it uses the seed's low 32 bits. */
void hr_random_seed(hr_random *random, uint64_t seed);
/* Goes on from the bytes of torch.get_rng_state(). False if they are not as expected. */
bool hr_random_resume(hr_random *random, const uint8_t *state, size_t size);
uint32_t hr_random_bits(hr_random *random);
/* torch.empty(1).uniform_(low, high) */
float hr_random_uniform(hr_random *random, float low, float high);
/* torch.randint(0, bound, (1,)), for a bound from 1 to 2^24 */
int hr_random_below(hr_random *random, int bound);

static inline bool hr_random_chance(hr_random *random, double probability) {
    return hr_random_uniform(random, 0, 1) < (float)probability;
}

#endif
