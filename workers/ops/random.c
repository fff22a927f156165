/* MT19937 (Matsumoto and Nishimura, 1998). A sample draws only a few numbers, so each word is
 * regenerated when it is needed instead of all 624 at once. */
#include "workers/ops/random.h"

#include <math.h>
#include <string.h>

/* The state that torch has saved in checkpoints since its first versions. */
typedef struct torch_state {
    uint64_t seed;
    int32_t left, seeded; /* `left` is one more than the words that are ready */
    uint64_t next, words[HR_RANDOM_WORDS];
    uint8_t normals[40];
} torch_state;

void hr_random_seed(hr_random *random, uint64_t seed) {
    random->seed = seed;
    random->has_words = random->is_close = false;
    random->next = random->ready = random->draws = 0;
}

bool hr_random_resume(hr_random *random, const uint8_t *state, size_t size) {
    torch_state saved;
    if (size != sizeof saved)
        return false;
    memcpy(&saved, state, size);
    hr_random_seed(random, saved.seed);
    random->has_words = true;
    random->ready = (unsigned)saved.left - 1;
    random->next = (unsigned)(saved.next % HR_RANDOM_WORDS);
    for (size_t index = 0; index < HR_RANDOM_WORDS; index++)
        random->words[index] = (uint32_t)saved.words[index];
    return random->ready < HR_RANDOM_WORDS && (random->next + random->ready) % HR_RANDOM_WORDS == 0;
}

static void make_words(hr_random *random) {
    uint32_t word = (uint32_t)random->seed;
    for (uint32_t index = 0; index < HR_RANDOM_WORDS; index++) {
        random->words[index] = word;
        word = 1812433253U * (word ^ (word >> 30)) + index + 1;
    }
    random->has_words = true;
}

uint32_t hr_random_bits(hr_random *random) {
    if (!random->has_words)
        make_words(random);
    uint32_t *words = random->words;
    unsigned index = random->next;
    random->draws++;
    random->next = (index + 1) % HR_RANDOM_WORDS;
    uint32_t joined = (words[index] & 0x80000000U) | (words[random->next] & 0x7fffffffU);
    if (random->ready)
        random->ready--;
    else
        words[index] =
            words[(index + 397) % HR_RANDOM_WORDS] ^ (joined >> 1) ^ (joined & 1 ? 0x9908b0dfU : 0);
    uint32_t word = words[index];
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680U;
    word ^= (word << 15) & 0xefc60000U;
    return word ^ (word >> 18);
}

float hr_random_uniform(hr_random *random, float low, float high) {
    return fmaf((float)(hr_random_bits(random) & 0xffffff) * 0x1p-24F, high - low, low);
}

int hr_random_below(hr_random *random, int bound) {
    return (int)(hr_random_bits(random) % (uint32_t)bound);
}
