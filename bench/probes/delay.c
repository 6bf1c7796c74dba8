/* A long link between two network namespaces, for kernels without netem. It makes a device in each, and passes packets on late.
 * Usage: delay MILLISECONDS DEVICE NAMESPACE NAMESPACE, the last two as paths. It prints a line once the devices exist. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { MOST_HELD = 8192, LONGEST = 9100 };
static struct {
    double due;
    int to, len;
    char bytes[LONGEST];
} held[MOST_HELD];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int make_device(const char *name, const char *space) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
    if (setns(open(space, O_RDONLY), CLONE_NEWNET)) err(1, "%s", space);
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (ioctl(device, TUNSETIFF, &request)) err(1, "%s", name);
    return device;
}

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "usage: delay MILLISECONDS DEVICE NAMESPACE NAMESPACE");
    double delay = atof(argv[1]) / 1e3;
    struct pollfd ends[] = {{make_device(argv[2], argv[3]), POLLIN}, {make_device(argv[2], argv[4]), POLLIN}};
    /* Ranks spin on every core. */
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1})) err(1, "cannot take priority");
    puts("ready"), fflush(stdout);
    for (unsigned first = 0, next = 0;;) {
        double wait = first == next ? 0.5 : held[first % MOST_HELD].due - now();
        ppoll(ends, 2, &(struct timespec){0, wait > 0 ? wait * 1e9 : 0}, NULL);
        /* A device that is down reports an error at once. */
        if ((ends[0].revents | ends[1].revents) & POLLERR) usleep(1000);
        for (int from = 0; from < 2; from++)
            for (; next - first < MOST_HELD; next++) {
                typeof(*held) *packet = &held[next % MOST_HELD];
                if ((packet->len = read(ends[from].fd, packet->bytes, LONGEST)) <= 0) break;
                packet->due = now() + delay, packet->to = ends[!from].fd;
            }
        for (; first != next && held[first % MOST_HELD].due <= now(); first++)
            write(held[first % MOST_HELD].to, held[first % MOST_HELD].bytes, held[first % MOST_HELD].len);
    }
}
