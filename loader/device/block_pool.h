/* Memory that the trainer has allocated ahead, for batches to be collated into. It stays the
 * trainer's to free, but only once it has been claimed or withdrawn. Any thread may call. */
#ifndef HR_LOADER_DEVICE_BLOCK_POOL_H
#define HR_LOADER_DEVICE_BLOCK_POOL_H

#include "workers/buffer.h"

/* NULL if memory is short. hr_supplier_release ends it. */
hr_supplier *hr_block_pool_create(void);
/* False if memory is short. */
bool hr_block_pool_add(hr_supplier *supplier, void *data, size_t capacity);
/* Keeps a block that holds a delivered tensor from being supplied again. */
void hr_block_pool_claim(hr_supplier *supplier, const void *data);
/* The block that has been idle the longest, if more than `keep` are; or NULL. */
void *hr_block_pool_withdraw(hr_supplier *supplier, size_t keep);

#endif
