/* A moment's notice of SIGTERM, for a process that has no handler of its own.
 *
 * A handler in Python would not do: it waits for the main thread, which may never come, and
 * frameworks would call it from theirs. This one writes a byte to a pipe and starts a timer, whose
 * second SIGTERM ends the process as the first would have. */
#include "bindings/extension/extension.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define SECONDS_OF_NOTICE 3

static pid_t owner;
static int bell;
static timer_t timer;

static void give_notice(int number) {
    int saved = errno;
    const struct itimerspec soon = {.it_value.tv_sec = SECONDS_OF_NOTICE};
    if (getpid() != owner || timer_settime(timer, 0, &soon, NULL) || write(bell, "", 1) != 1)
        (void)raise(number);
    errno = saved;
}

PyObject *notice_termination(PyObject *module, PyObject *argument) {
    (void)module;
    int descriptor = -1;
    struct sigaction action;
    if (!PyArg_Parse(argument, "i", &descriptor))
        return NULL;
    if (sigaction(SIGTERM, NULL, &action))
        return PyErr_SetFromErrno(PyExc_OSError);
    if (action.sa_handler != SIG_DFL && action.sa_handler != give_notice)
        Py_RETURN_NONE;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
    if (owner != getpid() && timer_create(CLOCK_MONOTONIC, &event, &timer))
        return PyErr_SetFromErrno(PyExc_OSError);
    bell = descriptor;
    owner = getpid();
    action =
        (struct sigaction){.sa_handler = give_notice, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    return sigaction(SIGTERM, &action, NULL) ? PyErr_SetFromErrno(PyExc_OSError)
                                             : Py_NewRef(Py_None);
}
