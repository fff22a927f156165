#include "sched/heap.h"

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>

bool hr_heap_reserve(hr_heap *heap, size_t capacity) {
    if (capacity <= heap->capacity)
        return true;
    if (capacity > SIZE_MAX / 2 / sizeof(hr_heap_node *))
        return false;
    hr_heap_node **nodes = realloc(heap->nodes, 2 * capacity * sizeof(hr_heap_node *));
    if (!nodes)
        return false;
    heap->nodes = nodes;
    heap->capacity = 2 * capacity;
    return true;
}

void hr_heap_free(hr_heap *heap) {
    free(heap->nodes);
    *heap = (hr_heap){0};
}

static void put(hr_heap *heap, size_t index, hr_heap_node *node) {
    heap->nodes[index] = node;
    node->place = index + 1;
}

/* Moves the hole at `index` up or down to where `node` belongs, and fills it. */
static void sift(hr_heap *heap, size_t index, hr_heap_node *node) {
    while (index && node->key < heap->nodes[(index - 1) / 2]->key) {
        put(heap, index, heap->nodes[(index - 1) / 2]);
        index = (index - 1) / 2;
    }
    for (size_t child = 2 * index + 1; child < heap->count; child = 2 * index + 1) {
        if (child + 1 < heap->count && heap->nodes[child + 1]->key < heap->nodes[child]->key)
            child++;
        if (node->key <= heap->nodes[child]->key)
            break;
        put(heap, index, heap->nodes[child]);
        index = child;
    }
    put(heap, index, node);
}

void hr_heap_insert(hr_heap *heap, hr_heap_node *node, double key) {
    assert(!node->place && heap->count < heap->capacity);
    node->key = key;
    sift(heap, heap->count++, node);
}

void hr_heap_remove(hr_heap *heap, hr_heap_node *node) {
    if (!node->place)
        return;
    size_t index = node->place - 1;
    hr_heap_node *last = heap->nodes[--heap->count];
    node->place = 0;
    if (last != node)
        sift(heap, index, last);
}
