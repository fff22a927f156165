/* Every enum, limit and layout that Python shares with C. The values come from the headers, so that
 * none is written twice. headrace/_core.pyi gives their types. */
#include "bindings/extension/extension.h"

#include "datasets/catalog.h"
#include "datasets/fetched.h"
#include "loader/daemon/daemon.h"
#include "loader/daemon/wire.h"
#include "loader/device/nvml.h"
#include "loader/device/ring.h"
#include "loader/journal.h"
#include "sched/items.h"
#include "sched/sim/simulator.h"
#include "workers/ops/geometry.h"
#include "workers/ops/masks.h"
#include "workers/relay.h"
#include "workers/routines/routine.h"
#include "workers/routines/scene.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* clang-format off */
#define CODE(member) _Generic((member), \
    bool: '?', unsigned char: 'B', short: 'h', unsigned short: 'H', int: 'i', unsigned: 'I', \
    long: 'l', unsigned long: 'L', float: 'f', double: 'd', char *: 's', unsigned char *: 'B', \
    int *: 'i', float *: 'f', double *: 'd', double (*)[2]: 'd')
#define ANY(name, member, any_length) \
    {name, CODE(((T *)0)->member), offsetof(T, member), sizeof((T *)0)->member, any_length}
#define AS(name, member) ANY(name, member, false)
#define F(member) AS(#member, member)
#define OBJECT(name) {name, OBJECT_FIELD, 0, 0, false}
#define STRUCT(name, ...) \
    {name, (const field[]){__VA_ARGS__}, LENGTH(((field[]){__VA_ARGS__})), sizeof(T), NULL, NULL}
#define PLAIN(name, fields) {name, NULL, 0, 0, fields, NULL}

tuple_kind tuple_kinds[TUPLE_COUNT] = {
#define T hr_image_step
    [TUPLE_STEP] = STRUCT("Step",
        F(kind), F(filter), F(height), F(width), F(shorter), F(longest), F(scale), F(ratio),
        F(probability), F(v2), F(padding), F(pad_mode), F(pad_if_needed), F(fill),
        AS("number", count), F(magnitude), F(bins), F(jitter), F(value), F(rows_first),
        ANY("choices", choices, true)),
#undef T
#define T hr_move
    [TUPLE_MOVE] = STRUCT("Move",
        F(kind), F(width), F(height), F(left), F(top), F(filter), F(columns_first), F(amount),
        F(matrix), F(fill), F(margins)),
#undef T
#define T hr_image_recipe
    [TUPLE_IMAGE_RECIPE] = STRUCT("ImageRecipe",
        OBJECT("steps"), F(mean), F(deviation), F(max_pixels), F(passes), F(output), F(upright),
        F(reduce)),
#undef T
#define T hr_speech_recipe
    [TUPLE_SPEECH_RECIPE] = STRUCT("SpeechRecipe",
        AS("rate", mel.rate), AS("mels", mel.mels), AS("fft", mel.fft), AS("window", mel.window),
        AS("hop", mel.hop), AS("low", mel.low), AS("high", mel.high), AS("slaney", mel.slaney),
        AS("floor", mel.floor), F(normalise), F(frequency_masks), F(frequency_width),
        F(time_masks), F(time_width), F(time_share), F(splice)),
#undef T
#define T hr_volume_recipe
    [TUPLE_VOLUME_RECIPE] = STRUCT("VolumeRecipe",
        F(sides), F(foreground), F(flip), F(brighten), F(add_noise), F(gain), F(noise), F(halves)),
#undef T
#define T hr_collation
    [TUPLE_COLLATION] = STRUCT("Collation", F(kind), F(multiple), F(channels_last)),
#undef T
#define T hr_relay_head
    [TUPLE_RELAY_HEAD] = STRUCT("RelayHead", F(kind), F(size)),
#undef T
#define T hr_store_file
    [TUPLE_STORE_FILE] = STRUCT("StoreFile", F(descriptor), F(size)),
#undef T
#define T hr_entry
    [TUPLE_ENTRY] = STRUCT("Entry",
        F(path), F(member), F(offset), F(size), F(detail), F(detail_size), F(label), F(folder),
        F(stamp)),
#undef T
#define T hr_scene_head
    [TUPLE_SCENE_HEAD] = STRUCT("SceneHead",
        F(id), F(width), F(height), AS("objects", count), F(name_size)),
#undef T
#define T hr_scene_object
    [TUPLE_SCENE_OBJECT] = STRUCT("SceneObject", F(id), F(label), F(box), F(crowd), F(shapes)),
#undef T
#define T hr_shape_head
    [TUPLE_SHAPE_HEAD] = STRUCT("ShapeHead", F(kind), F(size)),
#undef T
#define T hr_unfinished
    [TUPLE_UNFINISHED] = STRUCT("Unfinished",
        AS("mean", finish.mean), AS("deviation", finish.deviation), AS("value", finish.value),
        AS("erased_left", finish.erased.left), AS("erased_top", finish.erased.top),
        AS("erased_width", finish.erased.width), AS("erased_height", finish.erased.height),
        AS("output", finish.output), F(height), F(width)),
#undef T
#define T hr_stats
    [TUPLE_TOTALS] = STRUCT("Totals",
        F(epochs), F(batches), F(samples), F(native_samples), F(moved_samples), F(longest_delay),
        F(peak_bytes), F(replaced_workers), F(total_shift), F(slow_samples), F(slow_delay),
        AS("elapsed_seconds", elapsed), AS("wait_seconds", waited), F(waited_for_first),
        F(sample_seconds), F(sample_cpu_seconds), F(collate_seconds), F(stolen_seconds),
        AS("mean_cost", mean), AS("median_cost", median), AS("p90_cost", p90), AS("p99_cost", p99)),
#undef T
#define T hr_effort
    [TUPLE_EFFORT] = STRUCT("Effort",
        F(asleep), F(queued), F(excess), F(excess_asleep), AS("writing_samples", writing[0]),
        AS("writing_batches", writing[1]), F(collating_asleep), F(assembling)),
#undef T
#define T hr_step_time
    [TUPLE_STEP_TIME] = STRUCT("StepTime", F(name), F(seconds)),
#undef T
#define T hr_event
    [TUPLE_EVENT] = STRUCT("Event",
        F(start), F(seconds), F(key), AS("samples", count), F(lane), F(kind)),
#undef T
#define T hr_cost
    [TUPLE_COST] = STRUCT("Cost", F(wall), F(cpu)),
#undef T
#define T hr_loader_state
    [TUPLE_RUNTIME_STATE] = STRUCT("RuntimeState",
        F(workers), F(window), F(slow_pool), F(memory_budget), F(whole_batches), F(reads_ahead),
        F(burst)),
#undef T
#define T hr_ring_state
    [TUPLE_RING_STATE] = STRUCT("RingState",
        F(bus_id), F(pinning), F(lacks_twins), F(is_capped), F(is_misplaced), F(failed),
        F(host_bytes)),
#undef T
#define T hr_gpu
    [TUPLE_GPU] = STRUCT("Gpu", F(name), F(bus_id), F(virtualisation), F(licensed), F(partitioned)),
#undef T
#define T hr_scenario
    [TUPLE_SCENARIO] = STRUCT("Scenario",
        F(policy), F(batch_size), F(workers), F(epochs), F(step), F(seed), F(remote), F(passage),
        F(round_trip), F(latency), F(slow_latency), F(slow_share), F(download)),
#undef T
#define T hr_sim_result
    [TUPLE_IDLENESS] = STRUCT("Idleness", AS("first", first_idleness), AS("later", idleness),
        F(requests)),
#undef T
#define T hr_draw_request
    [TUPLE_KEY_REQUEST] = STRUCT("KeyRequest", F(dataset), F(epoch)),
#undef T
#define T hr_fetch_order
    [TUPLE_FETCH_ORDER] = STRUCT("FetchOrder",
        F(slot), F(cancels), F(tries), F(allowance), F(key), F(name_size)),
#undef T
#define T hr_fetch_reply
    [TUPLE_FETCH_REPLY] = STRUCT("FetchReply",
        F(slot), F(answer), F(requests), F(downloaded), F(needed), F(size)),
#undef T
#define T hr_part_head
    [TUPLE_PART_HEAD] = STRUCT("PartHead",
        F(kind), F(name_size), F(size), F(url_check), F(offset)),
#undef T
#define T hr_storage_totals
    [TUPLE_FETCHES] = STRUCT("Fetches",
        F(requests), F(retries), F(hedges), F(failures), F(local), AS("downloaded_bytes", bytes),
        AS("median_latency", median), AS("p90_latency", p90), AS("p99_latency", p99),
        F(most_in_flight)),
#undef T
    [TUPLE_ORDER_CHOICE] = PLAIN("OrderChoice", "order why"),
    [TUPLE_LIMITS] = PLAIN("Limits", "signatures cores quota free_memory local_ranks"),
    [TUPLE_SLOW_KEY] = PLAIN("SlowKey", "number name seconds"),
    [TUPLE_COST_STATES] = PLAIN("CostStates", "keys states"),
    [TUPLE_JOURNAL] = PLAIN("Journal", "waits effort steps images"),
    [TUPLE_OUTCOME] = PLAIN("Outcome", "status result draws"),
    [TUPLE_DRAWN] = PLAIN("Drawn", "position seed fixed_seed"),
    [TUPLE_FAILED_SAMPLE] = PLAIN("FailedSample", "position seed key problem"),
    [TUPLE_DELIVERY] = PLAIN("Delivery", "status batch failed keys positions number unfinished"),
    [TUPLE_NEEDS] = PLAIN("Needs", "batches lost_slot vacant_slot has_failure has_moved "
        "has_lost_fetcher can_wait"),
    [TUPLE_ACTIVITY] = PLAIN("Activity", "slot seconds keys collating"),
    [TUPLE_ASSIGNMENT] = PLAIN("Assignment", "collates seed fixed_seed probes"),
    [TUPLE_TASK] = PLAIN("Task", "number name seed fixed_seed made fetched"),
    [TUPLE_TERMS] = PLAIN("Terms", "batches batch_size"),
    [TUPLE_KEY_LIST] = PLAIN("KeyList", "length numbers ends names"),
};

typedef struct constant {
    const char *name;
    unsigned long value;
} constant;

#define C(prefix, name) {#name, prefix##name}
#define ENUM(name, ...) {name, (const constant[]){__VA_ARGS__, {0}}}

static const struct {
    const char *name;
    const constant *members;
} enums[] = {
    ENUM("Status", C(HR_, OK), C(HR_, AGAIN), C(HR_, END), C(HR_ERROR_, MEMORY),
        C(HR_ERROR_, SYSTEM), C(HR_ERROR_, LIMIT), C(HR_ERROR_, DAMAGED)),
    ENUM("Order", C(HR_ORDER_, STRICT), C(HR_ORDER_, BATCHES), C(HR_ORDER_, SAMPLES)),
    ENUM("RelayKind", C(HR_RELAY_, REQUEST), C(HR_RELAY_, VALUE), C(HR_RELAY_, ERROR),
        C(HR_RELAY_, KEPT), C(HR_RELAY_, BATCH), C(HR_RELAY_, IMAGE), C(HR_RELAY_, DONE)),
    ENUM("Seeding", C(HR_SEEDING_, BY_KEY), C(HR_SEEDING_, FIXED_BY_PLACE),
        C(HR_SEEDING_, BY_PLACE)),
    ENUM("OnError", C(HR_ON_ERROR_, RAISE), C(HR_ON_ERROR_, SKIP), C(HR_ON_ERROR_, REPLACE)),
    ENUM("Cause", C(HR_CAUSE_, WORK), C(HR_CAUSE_, SLOW_SAMPLES), C(HR_CAUSE_, COLLATION),
        C(HR_CAUSE_, COPYING), C(HR_CAUSE_, EPOCH_START), C(HR_CAUSE_, SAMPLER),
        C(HR_CAUSE_, FETCHING)),
    ENUM("Answer", C(HR_ANSWER_, FETCHED), C(HR_ANSWER_, LOCAL), C(HR_ANSWER_, REFUSED),
        C(HR_ANSWER_, FAULT), C(HR_ANSWER_, OVERLOADED), C(HR_ANSWER_, TOO_LARGE),
        C(HR_ANSWER_, CANCELLED)),
    ENUM("PartKind", C(HR_PART_, NONE), C(HR_PART_, BYTES), C(HR_PART_, FILE), C(HR_PART_, ERROR)),
    ENUM("Doing", C(HR_DOING_, SAMPLES), C(HR_DOING_, COLLATION), C(HR_DOING_, ASSEMBLY)),
    ENUM("Policy", C(HR_POLICY_, HEADRACE), C(HR_POLICY_, HEADRACE_STRICT), C(HR_POLICY_, TORCH),
        C(HR_POLICY_, MINATO)),
    ENUM("CollationKind", C(HR_COLLATE_, STACKED), C(HR_COLLATE_, PADDED), C(HR_COLLATE_, LISTED)),
    ENUM("LabelKind", C(HR_LABEL_, INTEGER), C(HR_LABEL_, REAL), C(HR_LABEL_, TEXT),
        C(HR_LABEL_, NONE)),
    ENUM("ShapeKind", C(HR_SHAPE_, POLYGON), C(HR_SHAPE_, RUNS), C(HR_SHAPE_, PACKED_RUNS)),
    ENUM("StepKind", C(HR_STEP_, RANDOM_RESIZED_CROP), C(HR_STEP_, RANDOM_FLIP),
        C(HR_STEP_, RESIZE), C(HR_STEP_, RESIZE_SHORTER), C(HR_STEP_, CENTER_CROP),
        C(HR_STEP_, RANDOM_VERTICAL_FLIP), C(HR_STEP_, PAD), C(HR_STEP_, RANDOM_CROP),
        C(HR_STEP_, COLOR_JITTER), C(HR_STEP_, GRAYSCALE), C(HR_STEP_, RANDOM_GRAYSCALE),
        C(HR_STEP_, GAUSSIAN_BLUR), C(HR_STEP_, RAND_AUGMENT), C(HR_STEP_, TRIVIAL_AUGMENT_WIDE),
        C(HR_STEP_, RANDOM_APPLY), C(HR_STEP_, RANDOM_ERASING), C(HR_STEP_, RANDOM_SHORTER),
        C(HR_STEP_, SANITIZE_BOXES)),
    ENUM("Filter", C(HR_FILTER_, BILINEAR), C(HR_FILTER_, BICUBIC), C(HR_FILTER_, NEAREST),
        C(HR_FILTER_, LANCZOS)),
    ENUM("MoveKind", C(HR_MOVE_, CROP), C(HR_MOVE_, RESIZE), C(HR_MOVE_, NEAREST),
        C(HR_MOVE_, FLIP), C(HR_MOVE_, VERTICAL_FLIP), C(HR_MOVE_, BRIGHTNESS),
        C(HR_MOVE_, SATURATION), C(HR_MOVE_, HUE), C(HR_MOVE_, CONTRAST), C(HR_MOVE_, SHARPNESS),
        C(HR_MOVE_, BOX_BLUR), C(HR_MOVE_, AFFINE), C(HR_MOVE_, TRANSPOSE)),
    ENUM("PadMode", C(HR_PAD_, CONSTANT), C(HR_PAD_, EDGE), C(HR_PAD_, REFLECT),
        C(HR_PAD_, SYMMETRIC)),
    ENUM("Passes", C(HR_PASSES_, PILLOW_13), C(HR_PASSES_, PILLOW_12_2), C(HR_PASSES_, ROWS_FIRST)),
    ENUM("Output", C(HR_OUTPUT_, FLOATS), C(HR_OUTPUT_, BYTES), C(HR_OUTPUT_, PIXELS),
        C(HR_OUTPUT_, HALVES)),
    ENUM("Pinning", C(HR_PINNING_, REGISTERED), C(HR_PINNING_, ALLOCATED), C(HR_PINNING_, NONE)),
    ENUM("Virtualisation", C(HR_GPU_, BARE), C(HR_GPU_, PASSED_THROUGH), C(HR_GPU_, VIRTUAL),
        C(HR_GPU_, VGPU_HOST), C(HR_GPU_, VSGA_HOST)),
};

static const constant limits[] = {
    C(HR_, CACHE_HEAD), C(HR_, MOST_TRIES), C(HR_, MAX_FILE_BYTES),
    C(HR_, WHOLE_FILE), C(HR_, SMALLEST_SUPPLIED), C(HR_, SMALLEST_STORE), C(HR_, MAX_WORKERS),
    C(HR_, MAX_BATCH_SIZE), C(HR_, MAX_RANKS), C(HR_, MAX_EPOCH), C(HR_, MAX_DIMENSIONS), C(HR_, MAX_IMAGE_SIDE),
    C(HR_, MAX_CPUS), C(HR_, NAME_BYTES), C(HR_, POLYGON_GRID), C(HR_, MAX_MOVES),
    C(HR_, MAX_BOX_SIGMA), C(HR_, MAX_FACTOR), C(HR_, MAX_WARPED_SIDE), {0},
};
/* clang-format on */

static PyObject *as_dict(const constant *constants) {
    PyObject *dict = PyDict_New();
    for (; dict && constants->name; constants++) {
        PyObject *value = PyLong_FromUnsignedLong(constants->value);
        if (!value || PyDict_SetItemString(dict, constants->name, value))
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

/* Takes over `value`, which may be NULL. */
static bool add(PyObject *module, const char *name, PyObject *value) {
    bool added = value && !PyModule_AddObjectRef(module, name, value);
    Py_XDECREF(value);
    return added;
}

bool add_definitions(PyObject *module) {
    bool added = add_tuples(module) && add(module, "ENTRY_LAYOUT", layout_of(TUPLE_ENTRY)) &&
                 add(module, "UNFINISHED_LAYOUT", layout_of(TUPLE_UNFINISHED)) &&
                 add(module, "FETCH_ORDER_LAYOUT", layout_of(TUPLE_FETCH_ORDER)) &&
                 add(module, "FETCH_REPLY_LAYOUT", layout_of(TUPLE_FETCH_REPLY)) &&
                 add(module, "RELAY_HEAD_LAYOUT", layout_of(TUPLE_RELAY_HEAD)) &&
                 add(module, "PART_HEAD_LAYOUT", layout_of(TUPLE_PART_HEAD)) &&
                 add(module, "COST_LAYOUT", layout_of(TUPLE_COST));
    for (const constant *limit = limits; added && limit->name; limit++)
        added = add(module, limit->name, PyLong_FromUnsignedLong(limit->value));
    for (size_t index = 0; added && index < LENGTH(enums); index++) {
        PyObject *arguments = Py_BuildValue("sN", enums[index].name, as_dict(enums[index].members));
        added = add(module, enums[index].name, define_class("enum", "IntEnum", arguments, NULL));
    }
    return added;
}
