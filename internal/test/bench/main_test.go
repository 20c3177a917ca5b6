package bench

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type scenario struct {
	name string
	run  func(*bench)
}

var scenarios = []scenario{
	{"rate", rate},
	{"distance", distance},
	{"latency", latency},
	{"contexts", contexts},
	{"million", million},
	{"postgres", postgres},
	{"idle", idle},
	{"open", openTasks},
	{"stop", stopChain},
	{"stop-many", stopMany},
	{"approvals", waitingApprovals},
	{"approve", approveOne},
	{"burst", burst},
	{"overload", overload},
	{"answers", largeAnswers},
	{"floods", floods},
	{"paths", paths},
	{"a2a", a2aClients},
	{"output", streamedOutput},
	{"models", modelCalls},
	{"cli", commandLine},
	{"audit", auditLog},
	{"watches", watches},
	{"conditions", conditions},
	{"replay", replay},
}

// settings say how long and how large the scenarios are.
type settings struct {
	duration, rest         time.Duration
	rounds, stored, shrink int
}

// bench is the argument of every scenario. The processes that a scenario starts are stopped when it returns.
type bench struct {
	testing.TB
	*report
	settings
}

// scaled returns count, or a fraction of it in a trial run (see -shrink).
func (b *bench) scaled(count int) int { return max(count/b.shrink, 1) }

var (
	given   settings
	only    = flag.String("only", "", "the scenarios to run, with commas between; all by default")
	out     = flag.String("out", os.DevNull, "a `file` for the tables")
	against = flag.String("against", "", "another build of imdp (a `file`) to compare with, in place of the release")
)

func TestMain(m *testing.M) {
	flag.DurationVar(&given.duration, "duration", 1500*time.Millisecond, "the length of one round")
	flag.IntVar(&given.rounds, "rounds", 3, "the rounds of which a figure is the median")
	flag.DurationVar(&given.rest, "rest", 30*time.Second, "how long after load a sidecar counts as idle")
	flag.IntVar(&given.stored, "stored", 1_000_000, "the delegations, or audit entries, in a full store")
	flag.IntVar(&given.shrink, "shrink", 1,
		"divides the numbers of peers, open tasks and simultaneous contexts, for a trial")
	flag.Parse()
	var err error
	if programs, err = os.MkdirTemp("", "imdp-bench-"); err == nil {
		defer os.RemoveAll(programs)
		err = buildPrograms()
	}
	if err != nil {
		log.Panic(err)
	}
	m.Run()
}

func chosen(t testing.TB) (list []scenario) {
	if *only == "" {
		return scenarios
	}
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	for name := range strings.SplitSeq(*only, ",") {
		require.Contains(t, names, name, "-only names no scenario")
		list = append(list, scenarios[slices.Index(names, name)])
	}
	return list
}

// BenchmarkScenarios must be run with -benchtime=1x, because each scenario does its own timing.
func BenchmarkScenarios(b *testing.B) {
	file, err := os.Create(*out)
	require.NoError(b, err)
	defer file.Close()
	machine, err := hardware()
	require.NoError(b, err)
	r := &report{out: io.MultiWriter(os.Stdout, file)}
	r.section("Machine",
		"%s\nThe load generator shares those cores. Where there are rounds, a figure is the median of %d, "+
			"each %s long.",
		machine, given.rounds, given.duration)
	for _, s := range chosen(b) {
		b.Run(s.name, func(b *testing.B) { s.run(&bench{b, r, given}) })
	}
	r.listGoals()
}

// TestSmoke runs every scenario at a size that is too small to measure speed. Every answer is still checked.
func TestSmoke(t *testing.T) {
	tiny := settings{
		duration: 100 * time.Millisecond,
		rest:     100 * time.Millisecond,
		rounds:   1,
		stored:   3000,
		shrink:   50,
	}
	for _, s := range chosen(t) {
		t.Run(s.name, func(t *testing.T) {
			var tables strings.Builder
			s.run(&bench{t, &report{out: &tables}, tiny})
			require.Contains(t, tables.String(), "|---|")
			require.NotRegexp(t, "NaN|Inf", tables.String())
		})
	}
}

func TestOnlyTheRightAnswerPasses(t *testing.T) {
	answer := func(status string, job int64, size int) string {
		data := strings.Replace(echoContext(size), stampMark, string(stampOf(job)), 1)
		return fmt.Sprintf(`{"status":%q,"data":%s}`, status, data)
	}
	for body, right := range map[string]bool{
		answer("SUCCESS", 7, kib):   true,
		answer("FAILED", 7, kib):    false,
		answer("SUCCESS", 8, kib):   false,
		answer("SUCCESS", 7, kib-1): false,
	} {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, body)
		}))
		c := &client{address: s.Listener.Addr().String()}
		require.Equal(t, right, delegateEcho("echo", kib)(c, stampOf(7)) == nil, body)
		c.close()
		s.Close()
	}
}
