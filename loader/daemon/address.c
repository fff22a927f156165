#include "loader/daemon/address.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define LOOPBACK_NETWORK 127

static const char *const schemes[] = {"ipc://", "tcp://", "tls+tcp://"};

/* The fields are short enough for the URL to fit. */
static void compose(hr_address *address) {
    bool is_ipc = address->scheme == HR_SCHEME_IPC;
    bool brackets = !is_ipc && strchr(address->place, ':');
    (void)snprintf(address->url, sizeof address->url, "%.10s%s%s%s%s%s", schemes[address->scheme],
                   brackets ? "[" : "", address->place, brackets ? "]" : "", is_ipc ? "" : ":",
                   address->port);
}

void hr_address_set_port(hr_address *address, unsigned port) {
    (void)snprintf(address->port, sizeof address->port, "%u", port & 0xffffU);
    compose(address);
}

static hr_status parse_host(hr_address *address, const char *rest, hr_error *error) {
    if (strpbrk(rest, "@?"))
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "a URL takes no user, token or query; a token goes in HEADRACE_TOKEN");
    const char *colon = strrchr(rest, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    unsigned long port = digits ? strtoul(colon + 1, NULL, 10) : 0;
    size_t size = colon ? (size_t)(colon - rest) : 0;
    bool brackets = size > 2 && rest[0] == '[' && rest[size - 1] == ']';
    if (!digits || colon[1 + digits] || port > 0xffff || size >= sizeof address->place ||
        (!brackets && memchr(rest, ':', size)))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s%s is not of the form %sHOST:PORT",
                       schemes[address->scheme], rest, schemes[address->scheme]);
    if (!size || (size == 1 && *rest == '*'))
        memcpy(address->place, "0.0.0.0", sizeof "0.0.0.0");
    else
        memcpy(address->place, rest + brackets, size - (brackets ? 2 : 0));
    hr_address_set_port(address, (unsigned)port);
    return HR_OK;
}

hr_status hr_address_parse(hr_address *address, const char *url, hr_error *error) {
    *address = (hr_address){0};
    while (strncmp(url, schemes[address->scheme], strlen(schemes[address->scheme])) != 0)
        if (address->scheme++ == HR_SCHEME_TLS)
            return HR_FAIL(error, HR_ERROR_ARGUMENT,
                           "a daemon's URL is ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT");
    const char *rest = url + strlen(schemes[address->scheme]);
    if (address->scheme != HR_SCHEME_IPC)
        return parse_host(address, rest, error);
    size_t room = sizeof((struct sockaddr_un){0}).sun_path;
    if (!*rest || strlen(rest) >= room)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s: a socket's path has 1 to %zu bytes", url,
                       room - 1);
    memcpy(address->place, rest, strlen(rest));
    compose(address);
    return HR_OK;
}

hr_status hr_address_resolve(const hr_address *address, struct addrinfo **list, hr_error *error) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int code = getaddrinfo(address->place, address->port, &hints, list);
    if (code)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot find the host %s: %s", address->place,
                       gai_strerror(code));
    return HR_OK;
}

hr_status hr_address_pin(hr_address *address, bool *is_loopback, hr_error *error) {
    struct addrinfo *list = NULL;
    hr_status status = hr_address_resolve(address, &list, error);
    if (status)
        return status;
    const struct addrinfo *chosen = list;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    const struct sockaddr_in *four = (const void *)chosen->ai_addr;
    const struct sockaddr_in6 *six = (const void *)chosen->ai_addr;
    *is_loopback = chosen->ai_family == AF_INET
                       ? ntohl(four->sin_addr.s_addr) >> 24 == LOOPBACK_NETWORK
                       : IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
    int code = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, address->place,
                           sizeof address->place, NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(list);
    if (code)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "%s: %s", address->url, gai_strerror(code));
    compose(address);
    return HR_OK;
}
