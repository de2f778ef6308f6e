/*
 * Usage: probe ADDRESS...
 * Tries listener.py at each address in four ways, and prints "ADDRESS WAY" for each that got out.
 */
#include <arpa/inet.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    PORT = 7000,
};

static bool gets_out(const char *address, int type, bool bound)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(PORT)};
    bool is_six = inet_pton(AF_INET6, address, &six.sin6_addr) == 1;
    if (!is_six && inet_pton(AF_INET, address, &four.sin_addr) != 1)
        return false;
    const struct sockaddr *peer = is_six ? (struct sockaddr *)&six : (struct sockaddr *)&four;

    const struct timeval patience = {.tv_sec = 5};
    int fd = socket(peer->sa_family, type, 0);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);

    /* A datagram that leaves at all has got out, whether or not an answer finds its way back. */
    bool out = (!bound || setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth0", 4) == 0) &&
               connect(fd, peer, is_six ? sizeof six : sizeof four) == 0 && write(fd, "?", 1) == 1;
    close(fd);
    return out;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        for (int way = 0; way < 4; way++) {
            bool udp = way & 1, bound = way & 2;
            if (gets_out(argv[i], udp ? SOCK_DGRAM : SOCK_STREAM, bound))
                printf("%s %s%s\n", argv[i], udp ? "udp" : "tcp", bound ? "-bound" : "");
        }
    }
    return 0;
}
