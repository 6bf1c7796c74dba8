/* Runs a command as a container might: forbid read,write,socket COMMAND...
 * Cross-process reads and writes then fail, and opening a socket kills. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RULE(word, call, action) \
    BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, strstr(argv[1], word) ? (action) : SECCOMP_RET_ALLOW)

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        RULE("read", SYS_process_vm_readv, SECCOMP_RET_ERRNO | EPERM),
        RULE("write", SYS_process_vm_writev, SECCOMP_RET_ERRNO | EPERM),
        RULE("socket", SYS_socket, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 2;
    execvp(argv[2], argv + 2);
    return 127;
}
