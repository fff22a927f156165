/* An intrusive, circular, doubly linked list. A link that is on no list points at itself. */
#ifndef HR_SCHED_LIST_H
#define HR_SCHED_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct hr_link {
    struct hr_link *previous, *next;
} hr_link;

#define HR_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define HR_LIST_FIRST(list, type, member)                                                          \
    (hr_list_empty(list) ? NULL : HR_OWNER((list)->next, type, member))
#define HR_LIST_EACH(link, list)                                                                   \
    for (hr_link * (link) = (list)->next; (link) != (list); (link) = (link)->next)

static inline void hr_list_init(hr_link *link) {
    link->previous = link->next = link;
}

static inline bool hr_list_empty(const hr_link *list) {
    return list->next == list;
}

static inline void hr_list_insert_after(hr_link *place, hr_link *link) {
    link->previous = place;
    link->next = place->next;
    place->next->previous = link;
    place->next = link;
}

static inline void hr_list_append(hr_link *list, hr_link *link) {
    hr_list_insert_after(list->previous, link);
}

static inline void hr_list_remove(hr_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    hr_list_init(link);
}

#endif
