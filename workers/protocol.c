#include "workers/protocol.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

typedef union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} control;

bool hr_message_send(int socket, const hr_message *message, int descriptor) {
    struct iovec body = {(void *)message, sizeof *message};
    struct msghdr packet = {.msg_iov = &body, .msg_iovlen = 1};
    control extra = {.bytes = {0}};
    if (descriptor >= 0) {
        extra.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        extra.header.cmsg_level = SOL_SOCKET;
        extra.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&extra.header), &descriptor, sizeof descriptor);
        packet.msg_control = &extra;
        packet.msg_controllen = sizeof extra;
    }
    /* The sides take turns, so the socket is never full and this never blocks. */
    ssize_t sent = 0;
    do
        sent = sendmsg(socket, &packet, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent == (ssize_t)sizeof *message;
}

int hr_message_receive(int socket, hr_message *message, int *descriptor, bool wait) {
    struct iovec body = {message, sizeof *message};
    control extra = {.bytes = {0}};
    struct msghdr packet = {.msg_iov = &body,
                            .msg_iovlen = 1,
                            .msg_control = descriptor ? &extra : NULL,
                            .msg_controllen = descriptor ? sizeof extra : 0};
    ssize_t got = 0;
    do
        got = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT));
    while (got < 0 && errno == EINTR);
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        return 0;
    if (got < 0)
        return -1;
    if (descriptor && packet.msg_controllen >= CMSG_LEN(sizeof *descriptor) &&
        extra.header.cmsg_type == SCM_RIGHTS)
        memcpy(descriptor, CMSG_DATA(&extra.header), sizeof *descriptor);
    if (got == (ssize_t)sizeof *message && !(packet.msg_flags & MSG_TRUNC))
        return 1;
    errno = EPROTO;
    return -1;
}
