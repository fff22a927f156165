/* The simulator, and the costs that it replays. headrace/_core.pyi describes the functions. */
#include "bindings/extension/extension.h"

#define MOST_SIMULATED_WORKERS 100000
#define LONGEST_SECONDS 1e6

static bool is_time(double seconds) {
    return seconds >= 0 && seconds <= LONGEST_SECONDS;
}

PyObject *simulate(PyObject *module, PyObject *arguments) {
    (void)module;
    int policy = 0;
    const double *costs = NULL;
    Py_ssize_t size = 0;
    Py_ssize_t batch_size = 0;
    Py_ssize_t workers = 0;
    Py_ssize_t epochs = 0;
    double step = 0;
    unsigned long long seed = 0;
    size_t remote = 0;
    double link[2] = {0};
    if (!PyArg_ParseTuple(arguments, "iy#nnndK|kdd", &policy, &costs, &size, &batch_size, &workers,
                          &epochs, &step, &seed, &remote, link, link + 1))
        return NULL;
    size_t length = (size_t)size / sizeof *costs;
    bool valid = policy >= 0 && policy <= HR_POLICY_MINATO && is_time(step) && length &&
                 batch_size > 0 && batch_size <= INT32_MAX && workers > 0 &&
                 workers <= MOST_SIMULATED_WORKERS && epochs > 0 &&
                 remote <= MOST_SIMULATED_WORKERS && is_time(link[0]) && is_time(link[1]);
    for (size_t index = 0; valid && index < length; index++)
        valid = is_time(costs[index]);
    if (!valid)
        return PyErr_Format(PyExc_ValueError,
                            "a count or a time of the simulated job is out of range");
    hr_scenario job = {(hr_policy)policy,
                       costs,
                       length,
                       (size_t)batch_size,
                       (size_t)workers,
                       (size_t)epochs,
                       step,
                       seed,
                       remote,
                       link[0],
                       link[1]};
    hr_sim_result result;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = hr_simulate(&job, &result);
    PyEval_RestoreThread(thread);
    return done ? Py_BuildValue("dd", result.first_idleness, result.idleness) : PyErr_NoMemory();
}

PyObject *decode_costs(PyObject *module, PyObject *arguments) {
    (void)module;
    const uint32_t *states = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "y#", &states, &size))
        return NULL;
    size_t count = (size_t)size / sizeof *states;
    double *pairs = calloc(count + 1, 2 * sizeof *pairs);
    if (!pairs)
        return PyErr_NoMemory();
    for (size_t index = 0; index < count; index++) {
        hr_cost cost = hr_cost_of_state(states[index]);
        pairs[2 * index] = cost.wall;
        pairs[2 * index + 1] = cost.cpu;
    }
    PyObject *bytes =
        PyBytes_FromStringAndSize((const char *)pairs, (Py_ssize_t)(count * 2 * sizeof *pairs));
    free(pairs);
    return bytes;
}
