//! The few system calls that are needed, made with no C library.

#[cfg(target_arch = "x86_64")]
const NUMBERS: [usize; 6] = [267, 56, 59, 231, 61, 1];
#[cfg(target_arch = "aarch64")]
const NUMBERS: [usize; 6] = [78, 220, 221, 94, 260, 64];
const READLINKAT: usize = NUMBERS[0];
const CLONE: usize = NUMBERS[1];
const EXECVE: usize = NUMBERS[2];
const EXIT_GROUP: usize = NUMBERS[3];
const WAIT4: usize = NUMBERS[4];
const WRITE: usize = NUMBERS[5];

/// # Safety
/// The arguments must be what the call takes.
unsafe fn call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            out("rcx") _, out("r11") _);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d);
    }
    result
}

/// `path` holds a terminator.
pub fn read_link<'a>(path: &[u8], target: &'a mut [u8]) -> Option<&'a [u8]> {
    const WORKING_DIRECTORY: usize = -100_isize as usize;
    let arguments = [WORKING_DIRECTORY, path.as_ptr() as usize, target.as_mut_ptr() as usize, target.len()];
    // SAFETY: the kernel reads a C string and writes no more than there is room for.
    let len = unsafe { call(READLINKAT, arguments) };
    target.get(..usize::try_from(len).ok()?)
}

pub fn complain(line: &str) {
    // SAFETY: the kernel only reads it.
    unsafe { call(WRITE, [2, line.as_ptr() as usize, line.len(), 0]) };
}

/// Runs a program, and waits for it.
///
/// # Safety
/// `words` must be its path and its arguments, and `environment` its variables: C strings, each list ended by null.
pub unsafe fn succeeds(words: &[*const u8; 5], environment: *const *const u8) -> bool {
    const SIGCHLD: usize = 17;
    const INTERRUPTED: isize = -4;
    let mut status: i32 = -1;
    // SAFETY: with these flags the child has a copy of the memory, as after `fork`, and it never returns.
    unsafe {
        let child = call(CLONE, [SIGCHLD, 0, 0, 0]);
        if child == 0 {
            call(EXECVE, [words[0] as usize, words.as_ptr() as usize, environment as usize, 0]);
            call(EXIT_GROUP, [127, 0, 0, 0]);
        }
        while child > 0 && call(WAIT4, [child as usize, &raw mut status as usize, 0, 0]) == INTERRUPTED {}
    }
    status == 0
}
