package bench

import (
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// report writes each figure as Markdown when it is measured. It collects the goals, and lists them at the end.
type report struct {
	out   io.Writer
	goals [][]any
}

func (r *report) section(title, format string, args ...any) {
	fmt.Fprintf(r.out, "\n### %s\n\n%s\n", title, fmt.Sprintf(format, args...))
}

func (r *report) table(columns ...any) {
	fmt.Fprintln(r.out)
	r.row(columns...)
	fmt.Fprintln(r.out, strings.Repeat("|---", len(columns))+"|")
}

func (r *report) row(cells ...any) {
	for _, cell := range cells {
		switch value := cell.(type) {
		case float64:
			cell = figure(value)
		case int:
			cell = humanize.Comma(int64(value))
		}
		fmt.Fprintf(r.out, "| %v ", cell)
	}
	fmt.Fprintln(r.out, "|")
}

func median(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }

func figure(value float64) string {
	switch {
	case value >= 100:
		return humanize.Comma(int64(math.Round(value)))
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

func (r *report) atLeast(what string, got, goal float64, unit string) {
	r.goal(what, "at least", got, goal, unit, got >= goal)
}

func (r *report) atMost(what string, got, goal float64, unit string) {
	r.goal(what, "at most", got, goal, unit, got <= goal)
}

func (r *report) goal(what, bound string, got, goal float64, unit string, met bool) {
	verdict := "**missed**"
	if met {
		verdict = "met"
	}
	r.goals = append(r.goals, []any{what, fmt.Sprintf("%s %v%s", bound, goal, unit), figure(got) + unit, verdict})
}

func (r *report) listGoals() {
	r.section("Goals", "Each ratio is between figures of this one run.")
	r.table("measure", "goal", "measured", "verdict")
	for _, goal := range r.goals {
		r.row(goal...)
	}
}

func hardware() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return "", err
	}
	var system unix.Sysinfo_t
	var kernel unix.Utsname
	if err := unix.Sysinfo(&system); err != nil {
		return "", err
	}
	if err := unix.Uname(&kernel); err != nil {
		return "", err
	}
	mounts, err := procfs.GetMounts()
	var disk procfs.MountInfo
	for _, mount := range mounts {
		if strings.HasPrefix(os.TempDir()+"/", strings.TrimSuffix(mount.MountPoint, "/")+"/") &&
			len(mount.MountPoint) >= len(disk.MountPoint) {
			disk = *mount
		}
	}
	const format = "%d cores (%s), %s of memory, stores on %s, Linux %s, %s. The load average was %.2f at the start."
	memory := humanize.IBytes(system.Totalram * uint64(system.Unit))
	release := unix.ByteSliceToString(kernel.Release[:])
	load := float64(system.Loads[0]) / (1 << unix.SI_LOAD_SHIFT)
	cores, model := runtime.NumCPU(), cpus[0].ModelName
	return fmt.Sprintf(format, cores, model, memory, disk.FSType, release, runtime.Version(), load), err
}
