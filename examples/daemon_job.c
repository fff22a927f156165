/* One epoch from a daemon, whose URL is the argument. It prints each sample's key.
 *
 *     cc daemon_job.c $(pkg-config --cflags --libs headrace) */
#include <inttypes.h>
#include <math.h>

#include <headrace/client.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fputs("usage: daemon_job URL\n", stderr);
        return 2;
    }
    hr_client_settings settings = hr_client_settings_default();
    hr_client *client = NULL;
    hr_error error;
    hr_status status = hr_client_connect(&client, argv[1], &settings, &error);
    if (!status)
        hr_client_begin_epoch(client);
    hr_batch *batch = NULL;
    while (!status && !(status = hr_client_next(client, INFINITY, &batch, &error))) {
        for (size_t index = 0; index < hr_batch_size(batch); index++)
            printf("%" PRId64 "\n", hr_batch_key(batch, index));
        hr_batch_release(batch);
    }
    hr_client_close(client);
    if (status != HR_END)
        (void)fprintf(stderr, "%s\n", error.message);
    return status != HR_END;
}
