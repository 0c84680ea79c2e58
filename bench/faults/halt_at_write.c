/* Preloaded, this halts tfbelay just before its Nth change to a file, counted over all its
 * processes. The benchmark then kills it. The engines are not touched.
 *
 *   HALT_AT    N, or 0 to count the changes and halt nothing
 *   HALT_FILE  two ints: the count so far, and the pid of the process that was halted
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static struct { int count, halted; } *shared;
static int halt_at;

__attribute__((constructor)) static void attach(void) {
    char exe[4096] = {0};
    if (readlink("/proc/self/exe", exe, sizeof exe - 1) < 0) return;
    if (strcmp(basename(exe), "tfbelay") != 0) return;
    halt_at = atoi(getenv("HALT_AT"));
    int fd = open(getenv("HALT_FILE"), O_RDWR);
    void *map = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED) abort();
    shared = map;
    close(fd);
}

static void point(void) {
    if (shared && __atomic_add_fetch(&shared->count, 1, __ATOMIC_SEQ_CST) == halt_at) {
        shared->halted = getpid();
        raise(SIGSTOP);
    }
}

static int is_file(int fd) {
    struct stat about;
    return shared && fstat(fd, &about) == 0 && S_ISREG(about.st_mode);
}

#define WRAP(type, name, counts, parameters, arguments)                 \
    type name parameters {                                              \
        if (counts) point();                                            \
        return ((type(*) parameters)dlsym(RTLD_NEXT, #name))arguments;  \
    }

WRAP(ssize_t, write, is_file(fd), (int fd, const void *bytes, size_t n), (fd, bytes, n))
WRAP(ssize_t, writev, is_file(fd), (int fd, const struct iovec *parts, int n), (fd, parts, n))
WRAP(ssize_t, pwrite64, 1, (int fd, const void *bytes, size_t n, off64_t at), (fd, bytes, n, at))
WRAP(int, ftruncate64, 1, (int fd, off64_t length), (fd, length))
WRAP(int, fallocate, 1, (int fd, int mode, off_t at, off_t length), (fd, mode, at, length))
WRAP(ssize_t, copy_file_range, 1,
     (int from, off64_t *from_at, int to, off64_t *to_at, size_t n, unsigned flags),
     (from, from_at, to, to_at, n, flags))
WRAP(int, fsync, 1, (int fd), (fd))
WRAP(int, fdatasync, 1, (int fd), (fd))
WRAP(int, fchmod, 1, (int fd, mode_t mode), (fd, mode))
WRAP(int, mkdir, 1, (const char *path, mode_t mode), (path, mode))
WRAP(int, rmdir, 1, (const char *path), (path))
WRAP(int, rename, 1, (const char *from, const char *to), (from, to))
WRAP(int, symlink, 1, (const char *target, const char *path), (target, path))
WRAP(int, linkat, 1, (int from_dir, const char *from, int to_dir, const char *to, int flags),
     (from_dir, from, to_dir, to, flags))
WRAP(int, unlink, 1, (const char *path), (path))
WRAP(int, unlinkat, 1, (int dir, const char *path, int flags), (dir, path, flags))

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (flags & (O_CREAT | O_TRUNC)) point();
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_LARGEFILE, mode);
}
