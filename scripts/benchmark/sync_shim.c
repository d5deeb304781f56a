/* Preloaded into every process of a trial: counts its syncs, and makes each one slower. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static uint64_t *count; /* shared between processes, so it outlives those that are killed */
static struct timespec delay;

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("BENCH_SYNC_COUNTER"), *delay_text = getenv("BENCH_SYNC_DELAY_NS");
    int fd = path && delay_text ? open(path, O_RDWR) : -1;
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (count == MAP_FAILED) { /* carrying on would flatter this process */
        perror("sync_shim: cannot map BENCH_SYNC_COUNTER");
        _exit(1);
    }
    close(fd);
    long long nanoseconds = atoll(delay_text);
    delay = (struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000};
}

static int slow_sync(long call, int fd) {
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
    struct timespec left = delay;
    while ((left.tv_sec || left.tv_nsec) && nanosleep(&left, &left) && errno == EINTR) {
    }
    return syscall(call, fd);
}

int fsync(int fd) { return slow_sync(SYS_fsync, fd); }
int fdatasync(int fd) { return slow_sync(SYS_fdatasync, fd); }
