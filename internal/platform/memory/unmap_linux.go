package memory

import (
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// unmapProgram lets go of the pages of the program's own file. Most were touched once, at the start, and
// the kernel can reclaim them sooner when they are not mapped. Those still needed come back from its cache.
func unmapProgram() {
	program, err := os.Executable()
	if err != nil {
		return
	}
	maps, _ := os.ReadFile("/proc/self/smaps")
	// A mapping with anonymous pages has been written to, by the loader or a debugger, and must stay.
	mapping, err := regexp.Compile(
		`(?m)^([0-9a-f]+)-([0-9a-f]+) r-[x-]p .* ` + regexp.QuoteMeta(
			program,
		) + `\n(?s:.*?)^Anonymous: +(\d+) kB\n(?s:.*?)^Swap: +(\d+) kB`,
	)
	if err != nil {
		return
	}
	for _, found := range mapping.FindAllStringSubmatch(string(maps), -1) {
		if found[3] == "0" && found[4] == "0" {
			start, _ := strconv.ParseUint(found[1], 16, 64)
			end, _ := strconv.ParseUint(found[2], 16, 64)
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(end-start), unix.MADV_DONTNEED)
		}
	}
}
