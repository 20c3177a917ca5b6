package bench

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"imdp/internal/test/kit/meshtest"
)

// system is something that does jobs.
type system struct {
	name, address, token string
	job                  job
	// processes are all the processes that work on a job, except the load generator.
	processes []process
	// recorded, if set, returns how many successes governance has recorded. A job is complete only when that
	// count has risen by records.
	recorded func() int64
	records  int64
	// mayShed allows the system to refuse jobs, which are then counted. Otherwise a refusal fails the run.
	mayShed bool
}

func (s system) newClient() *client { return &client{address: s.address, token: s.token} }

// doing returns a copy of the system with another job.
func (s system) doing(name string, j job, records int64) system {
	s.name, s.job, s.records = name, j, records
	return s
}

// sample is the outcome of one run.
type sample struct {
	// latencies has one item for each right answer, in rising order.
	latencies []time.Duration
	refused   int
	elapsed   time.Duration
	// cpu has one item for each of the system's processes.
	cpu          []time.Duration
	generatorCPU time.Duration
}

func (s sample) rate() float64 { return float64(len(s.latencies)) / s.elapsed.Seconds() }
func (s sample) p50() float64  { return s.percentile(50) }
func (s sample) p99() float64  { return s.percentile(99) }

// percentile is in milliseconds, by nearest rank.
func (s sample) percentile(p int) float64 {
	return milliseconds(s.latencies[(len(s.latencies)*p+99)/100-1])
}

// perJob is in microseconds.
func (s sample) perJob(cpu ...time.Duration) float64 {
	var sum time.Duration
	for _, part := range cpu {
		sum += part
	}
	return float64(sum.Microseconds()) / float64(len(s.latencies))
}

func (s sample) cpuPerJob() float64 { return s.perJob(s.cpu...) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// rounds are the samples of one measurement.
type rounds []sample

func (r rounds) median(of func(sample) float64) float64 {
	values := make([]float64, len(r))
	for i, s := range r {
		values[i] = of(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (r rounds) rate() float64 { return r.median(sample.rate) }
func (r rounds) p50() float64  { return r.median(sample.p50) }
func (r rounds) p99() float64  { return r.median(sample.p99) }

var jobsStarted atomic.Int64

// run gathers a sample.
type run struct {
	system
	clients sync.WaitGroup

	mu     sync.Mutex
	sample sample
	err    error
}

// do does one job that was due at the given time. It returns how long the client must pause, and whether
// it should continue.
func (r *run) do(c *client, due time.Time) (pause time.Duration, ok bool) {
	err := r.job(c, stampOf(jobsStarted.Add(1)))
	latency := time.Since(due)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.sample.latencies = append(r.sample.latencies, latency)
	} else if refused, is := errors.AsType[*refusal](err); is && r.mayShed {
		r.sample.refused++
		pause = refused.retryAfter
	} else {
		r.err = cmp.Or(r.err, err)
	}
	return pause, r.err == nil
}

// A load starts a run's jobs.
type load func(*run)

// closedLoop has each client start a job when its last has ended, for a time. Clients honour Retry-After.
func closedLoop(clients int, d time.Duration) load {
	return func(r *run) {
		end := time.Now().Add(d)
		for range clients {
			r.clients.Go(func() {
				c := r.newClient()
				defer c.close()
				for more := true; more; {
					pause, ok := r.do(c, time.Now())
					time.Sleep(min(pause, time.Until(end)))
					more = ok && time.Now().Before(end)
				}
			})
		}
	}
}

// counted shares a number of jobs among the clients.
func counted(clients, jobs int) load {
	return func(r *run) {
		for first := range clients {
			r.clients.Go(func() {
				c := r.newClient()
				defer c.close()
				for n, ok := first, true; ok && n < jobs; n += clients {
					_, ok = r.do(c, time.Now())
				}
			})
		}
	}
}

// openLoop starts jobs at even intervals, whatever became of the earlier ones, and times each from when it was due.
// So a stall counts against every job that it held up.
func openLoop(rate float64, d time.Duration) load {
	const maxClients = 5000
	return func(r *run) {
		dues, start, clients := make(chan time.Time), time.Now(), 0
		defer close(dues)
		for n := 0.0; n < rate*d.Seconds(); n++ {
			due := start.Add(time.Duration(n / rate * float64(time.Second)))
			// Go's own timers can be a millisecond late, which is much of a job's time.
			for wait := time.Until(due); wait > 0; wait = time.Until(due) {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil)
			}
			select {
			case dues <- due:
				continue
			default:
			}
			if clients++; clients > maxClients {
				dues <- due
				continue
			}
			r.clients.Go(func() {
				c := r.newClient()
				defer c.close()
				r.do(c, due)
				for due := range dues {
					r.do(c, due)
				}
			})
		}
	}
}

// measure puts a system under a load, and waits until the last job is answered and recorded.
func measure(t testing.TB, s system, l load) sample {
	t.Helper()
	var recordedBefore int64
	if s.records > 0 {
		recordedBefore = s.recorded()
	}
	r := &run{system: s}
	before := cpuTimes(t, s.processes)
	generator, start := cpuClock(self), time.Now()
	l(r)
	r.clients.Wait()
	require.NoError(t, r.err, s.name)
	require.NotEmpty(t, r.sample.latencies, "%s refused every job", s.name)
	if s.records > 0 {
		awaitRecords(t, s, recordedBefore+s.records*int64(len(r.sample.latencies)))
	}
	r.sample.elapsed, r.sample.generatorCPU = time.Since(start), cpuClock(self)-generator
	for i, after := range cpuTimes(t, s.processes) {
		r.sample.cpu = append(r.sample.cpu, after-before[i])
	}
	slices.Sort(r.sample.latencies)
	return r.sample
}

func awaitRecords(t testing.TB, s system, want int64) {
	t.Helper()
	got := s.recorded()
	for until := time.Now().Add(meshtest.Patience); got < want && time.Now().Before(until); got = s.recorded() {
		time.Sleep(2 * time.Millisecond)
	}
	require.Equal(t, want, got, "successes on record for %s", s.name)
}

// interleave warms each system up, and then measures them in turns. A change in the machine's speed therefore
// affects them all equally.
func (b *bench) interleave(clients int, systems ...system) []rounds {
	for _, s := range systems {
		measure(b, s, closedLoop(clients, b.duration/4))
	}
	results := make([]rounds, len(systems))
	for round := range b.rounds {
		for turn := range systems {
			i := (round + turn) % len(systems)
			results[i] = append(results[i], measure(b, systems[i], closedLoop(clients, b.duration)))
		}
	}
	return results
}
