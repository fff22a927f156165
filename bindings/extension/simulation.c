/* The simulator, and the costs that it replays. headrace/_core.pyi describes the functions. */
#include "bindings/extension/extension.h"

#include "sched/cost.h"
#include "sched/sim/simulator.h"

#define MOST_SIMULATED_WORKERS 100000
#define LONGEST_SECONDS 1e6

static bool is_time(double seconds) {
    return seconds >= 0 && seconds <= LONGEST_SECONDS;
}

static bool is_count(size_t count, size_t most) {
    return count > 0 && count <= most;
}

static bool is_valid(const hr_scenario *scenario) {
    for (size_t key = 0; key < scenario->keys; key++)
        if (!is_time(scenario->costs[key]))
            return false;
    return scenario->policy <= HR_POLICY_MINATO && scenario->keys &&
           is_count(scenario->batch_size, INT32_MAX) && is_count(scenario->epochs, INT32_MAX) &&
           is_count(scenario->workers, MOST_SIMULATED_WORKERS) &&
           scenario->remote <= MOST_SIMULATED_WORKERS && is_time(scenario->step) &&
           is_time(scenario->passage) && is_time(scenario->round_trip) &&
           is_time(scenario->latency) && is_time(scenario->slow_latency) &&
           is_time(scenario->download);
}

PyObject *simulate(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *described = NULL;
    const double *costs = NULL;
    Py_ssize_t size = 0;
    hr_scenario scenario;
    if (!PyArg_ParseTuple(arguments, "Oy#", &described, &costs, &size) ||
        !read_tuple(TUPLE_SCENARIO, described, &scenario))
        return NULL;
    scenario.costs = costs;
    scenario.keys = (size_t)size / sizeof *costs;
    if (!is_valid(&scenario))
        return PyErr_Format(PyExc_ValueError,
                            "a count or a time of the simulated job is out of range");
    hr_sim_result result = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool done = hr_simulate(&scenario, &result);
    PyEval_RestoreThread(thread);
    return done ? tuple_of(TUPLE_IDLENESS, &result) : PyErr_NoMemory();
}

PyObject *decode_costs(PyObject *module, PyObject *arguments) {
    (void)module;
    const uint32_t *states = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "y#", &states, &size))
        return NULL;
    size_t count = (size_t)size / sizeof *states;
    if (count > PY_SSIZE_T_MAX / sizeof(hr_cost))
        return PyErr_NoMemory();
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(hr_cost)));
    char *costs = bytes ? PyBytes_AsString(bytes) : NULL;
    for (size_t index = 0; costs && index < count; index++) {
        hr_cost cost = hr_cost_of_state(states[index]);
        memcpy(costs + index * sizeof cost, &cost, sizeof cost);
    }
    return bytes;
}
