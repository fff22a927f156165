/* An intrusive min-heap from which any node can be removed. Room is reserved beforehand, so that
 * an insertion in the middle of a decision cannot fail. */
#ifndef HR_SCHED_HEAP_H
#define HR_SCHED_HEAP_H

#include <stdbool.h>
#include <stddef.h>

typedef struct hr_heap_node {
    double key;
    size_t place; /* one more than its index; 0 while it is in no heap */
} hr_heap_node;

typedef struct hr_heap {
    hr_heap_node **nodes;
    size_t count, capacity;
} hr_heap;

bool hr_heap_reserve(hr_heap *heap, size_t capacity);
void hr_heap_free(hr_heap *heap);
void hr_heap_insert(hr_heap *heap, hr_heap_node *node, double key);
/* Does nothing for a node that is in no heap. */
void hr_heap_remove(hr_heap *heap, hr_heap_node *node);

static inline hr_heap_node *hr_heap_top(const hr_heap *heap) {
    return heap->count ? heap->nodes[0] : NULL;
}

#endif
