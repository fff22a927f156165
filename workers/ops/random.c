/* MT19937 (Matsumoto and Nishimura, 1998). A sample draws only a few numbers, so each word is
 * regenerated when it is needed instead of all 624 at once. */
#include "workers/ops/random.h"

#include <math.h>

void hr_random_seed(hr_random *random, uint64_t seed) {
    uint32_t word = (uint32_t)seed;
    for (uint32_t index = 0; index < HR_RANDOM_WORDS; index++) {
        random->words[index] = word;
        word = 1812433253U * (word ^ (word >> 30)) + index + 1;
    }
    random->next = random->draws = 0;
}

static uint32_t draw(hr_random *random) {
    uint32_t *words = random->words;
    unsigned index = random->next;
    random->draws++;
    random->next = (index + 1) % HR_RANDOM_WORDS;
    uint32_t joined = (words[index] & 0x80000000U) | (words[random->next] & 0x7fffffffU);
    uint32_t word =
        words[(index + 397) % HR_RANDOM_WORDS] ^ (joined >> 1) ^ (joined & 1 ? 0x9908b0dfU : 0);
    words[index] = word;
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680U;
    word ^= (word << 15) & 0xefc60000U;
    return word ^ (word >> 18);
}

float hr_random_uniform(hr_random *random, float low, float high) {
    return fmaf((float)(draw(random) & 0xffffff) * 0x1p-24F, high - low, low);
}

int hr_random_below(hr_random *random, int bound) {
    return (int)(draw(random) % (uint32_t)bound);
}
