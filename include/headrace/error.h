/* How every layer of Headrace reports an outcome. */
#ifndef HEADRACE_ERROR_H
#define HEADRACE_ERROR_H

#include <stdarg.h>
#include <stdio.h>

typedef enum hr_status {
    HR_OK = 0,
    HR_AGAIN,            /* nothing yet; call again */
    HR_END,              /* the epoch is over */
    HR_ERROR_ARGUMENT,   /* the call itself was wrong */
    HR_ERROR_MEMORY,     /* an allocation failed */
    HR_ERROR_SYSTEM,     /* a system call failed */
    HR_ERROR_DATA,       /* a file or a sample is damaged or unsupported */
    HR_ERROR_WORKER,     /* worker processes cannot be kept alive */
    HR_ERROR_LIMIT,      /* a file is past a limit, and no other decoder should try it either */
    HR_ERROR_DEVICE,     /* there is no GPU, or a call of CUDA failed */
    HR_ERROR_CONNECTION, /* the daemon cannot be reached, or is not understood */
    HR_ERROR_DENIED,     /* the daemon does not trust the job, or the job the daemon */
    HR_ERROR_DAMAGED /* another decoder would make up pixels; a loader gives HR_ERROR_DATA for it */
} hr_status;

typedef struct hr_error {
    hr_status status;
    char message[1024];
} hr_error;

/* Fills in `error`, unless it is NULL. A message that is too long is cut short. */
__attribute__((format(printf, 3, 4))) static inline void
hr_error_set(hr_error *error, hr_status status, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    error->status = status;
    if (vsnprintf(error->message, sizeof error->message, format, arguments) < 0)
        error->message[0] = '\0';
    va_end(arguments);
}

/* hr_error_set as an expression whose value is `status`: `return HR_FAIL(error, ...)`. */
#define HR_FAIL(error, status, ...) (hr_error_set((error), (status), __VA_ARGS__), (status))

#endif
