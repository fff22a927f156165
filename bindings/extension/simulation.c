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
    Py_ssize_t counts[4] = {0}; /* keys, batch size, workers, epochs */
    double step = 0;
    unsigned long long seed = 0;
    if (!PyArg_ParseTuple(arguments, "iy#nnnndK", &policy, &costs, &size, &counts[0], &counts[1],
                          &counts[2], &counts[3], &step, &seed))
        return NULL;
    size_t length = (size_t)size / sizeof *costs;
    bool valid = policy >= 0 && policy <= HR_POLICY_MINATO && is_time(step) && counts[0] > 0 &&
                 (size_t)counts[0] <= length && counts[1] > 0 && counts[1] <= INT32_MAX &&
                 counts[2] > 0 && counts[2] <= MOST_SIMULATED_WORKERS && counts[3] > 0;
    for (size_t index = 0; valid && index < length; index++)
        valid = is_time(costs[index]);
    if (!valid)
        return PyErr_Format(PyExc_ValueError,
                            "a count or a time of the simulated job is out of range");
    hr_sim_job job = {(hr_policy)policy,
                      costs,
                      (size_t)counts[0],
                      length / (size_t)counts[0],
                      (size_t)counts[1],
                      (size_t)counts[2],
                      (size_t)counts[3],
                      step,
                      seed};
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
