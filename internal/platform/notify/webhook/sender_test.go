package webhook

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/platform/notify"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/project"
)

const key = "a-key-for-these-tests-0123456789"

func receiverAt(host string) config.Receiver {
	return config.Receiver{
		Name: "notify[" + host[:1] + "]", URL: config.Secret("https://" + host + "/hooks/hunter2"), Key: key,
		Events: []protocol.EventType{protocol.EventDelegationEnded},
	}
}

var first, second = receiverAt("0.hidden.test"), receiverAt("1.hidden.test")

// try is one post that a receiver got.
type try struct {
	host, id string
	at       time.Time
}

// fixture is a sender on a real store. It is also the sender's transport and its log.
type fixture struct {
	*testing.T
	*Sender
	db      *sqldb.DB
	queue   *notify.Queue
	metrics *telemetry.Metrics

	mu     sync.Mutex
	answer func(*http.Request) (*http.Response, error)
	tries  []try
	log    bytes.Buffer
}

func newFixture(t *testing.T, source string) *fixture {
	db, err := sqldb.Open(t.Context(), sqldb.Options{
		Source: source, Owner: "a", Migrations: os.DirFS(project.Path("internal/sidecar/store/migrations")),
	})
	require.NoError(t, err)
	t.Cleanup(db.Close)
	f := &fixture{T: t, db: db, queue: notify.NewQueue(db)}
	f.answerWith(http.StatusNoContent, "")
	return f
}

func (f *fixture) start(receivers ...config.Receiver) {
	f.metrics = telemetry.NewMetrics()
	f.Sender = Start(Options{Queue: f.queue, Transport: f, Metrics: f.metrics, Log: zerolog.New(f)}, receivers)
	f.Cleanup(f.Close)
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(r.Body)
	verifier, _ := standardwebhooks.NewWebhookRaw([]byte(key))
	assert.NoError(f, verifier.Verify(body, r.Header))
	f.mu.Lock()
	f.tries = append(f.tries, try{r.URL.Host, r.Header.Get("Webhook-Id"), time.Now()})
	answer := f.answer
	f.mu.Unlock()
	return answer(r)
}

func (f *fixture) on(answer func(*http.Request) (*http.Response, error)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answer = answer
}

func (f *fixture) answerWith(status int, retryAfter string) {
	f.on(func(*http.Request) (*http.Response, error) {
		return &http.Response{
			StatusCode: status,
			Header:     http.Header{"Retry-After": {retryAfter}},
			Body:       http.NoBody,
		}, nil
	})
}

// hangAt makes one host never answer.
func (f *fixture) hangAt(host string) {
	f.on(func(r *http.Request) (*http.Response, error) {
		if r.URL.Host == host {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})
}

func (f *fixture) add(n int) {
	require.NoError(f, f.db.Tx(func(tx sqldb.Tx) error {
		for range n {
			f.queue.Add(tx, notify.Event{Type: protocol.EventDelegationEnded})
		}
		return nil
	}))
	f.queue.Added.Raise()
}

func (f *fixture) triesAt(host string) []try {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.tries), func(t try) bool { return t.host != host })
}

func (f *fixture) stored() (n int) {
	_, err := sqldb.Get(f.db.Read(f.Context()), []any{&n}, `SELECT COUNT(*) FROM notifications`)
	require.NoError(f, err)
	return n
}

// age makes every stored notification older.
func (f *fixture) age(d time.Duration) {
	_, err := f.db.Exec(`UPDATE notifications SET created_at = created_at - ?`, d.Milliseconds())
	require.NoError(f, err)
}

func (f *fixture) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *fixture) assertMetric(name string, value int) {
	page := httptest.NewRecorder()
	f.metrics.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Contains(f, page.Body.String(), fmt.Sprintf("%s{kind=\"NOTIFICATION\"} %d\n", name, value))
}

var cases = map[string]func(f *fixture){
	"each receiver of an event gets it once": func(f *fixture) {
		other := receiverAt("2.hidden.test")
		other.Events = []protocol.EventType{protocol.EventApprovalRequested}
		f.SetReceivers([]config.Receiver{first, second, other})
		synctest.Wait()
		f.add(1)
		synctest.Wait()
		assert.Len(f, f.triesAt("1.hidden.test"), 1, "it is sent at once")
		time.Sleep(time.Minute)
		assert.Len(f, f.triesAt("0.hidden.test"), 1)
		assert.Empty(f, f.triesAt("2.hidden.test"))
		assert.Zero(f, f.stored())
	},
	"a rolled back event is not sent": func(f *fixture) {
		require.Error(f, f.db.Tx(func(tx sqldb.Tx) error {
			f.queue.Add(tx, notify.Event{Type: protocol.EventDelegationEnded})
			return errors.New("the event failed")
		}))
		time.Sleep(time.Minute)
		assert.Empty(f, f.triesAt("0.hidden.test"))
	},
	"retries back off, and keep their id": func(f *fixture) {
		f.answerWith(http.StatusFound, "")
		f.add(1)
		time.Sleep(20 * time.Minute)
		tries := f.triesAt("0.hidden.test")
		require.Greater(f, len(tries), 10)
		for i, next := range tries[1:] {
			assert.Equal(f, tries[0].id, next.id)
			longest := min(firstPause<<i, maxPause)
			assert.WithinRange(
				f,
				next.at,
				tries[i].at.Add(longest/2-time.Millisecond),
				tries[i].at.Add(longest+time.Second),
			)
		}
		assert.Contains(f, f.logged(), "notify[0]: answered 302, and redirects are not followed")
		f.assertMetric("imdp_retries_total", len(tries)-1)
		f.assertMetric("imdp_owed_messages", 1)
		assert.Equal(f, []string{"notify[0]: 1 undelivered, the oldest from 2000-01-01 00:00 UTC: " +
			"answered 302, and redirects are not followed; give the final URL"}, f.Problems())
		f.answerWith(http.StatusOK, "")
		time.Sleep(maxPause + sweepEvery + time.Second)
		f.assertMetric("imdp_owed_messages", 0)
		assert.Empty(f, f.Problems())
	},
	"Retry-After holds for the whole receiver": func(f *fixture) {
		f.answerWith(http.StatusTooManyRequests, "60")
		f.add(1)
		time.Sleep(time.Second)
		f.answerWith(http.StatusOK, "")
		f.add(1)
		time.Sleep(58 * time.Second)
		assert.Len(f, f.triesAt("0.hidden.test"), 1)
		time.Sleep(2 * time.Second)
		assert.Zero(f, f.stored())
	},
	"a receiver that hangs delays no other": func(f *fixture) {
		f.SetReceivers([]config.Receiver{first, second})
		f.hangAt("0.hidden.test")
		f.add(3 * laneSlots)
		time.Sleep(time.Second)
		assert.Len(f, f.triesAt("0.hidden.test"), laneSlots)
		assert.Len(f, f.triesAt("1.hidden.test"), 3*laneSlots)
		f.hangAt("")
		time.Sleep(postTimeout + 2*time.Second)
		assert.Zero(f, f.stored())
	},
	"the log has nothing of the URL": func(f *fixture) {
		f.on(func(r *http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("lookup %s, or a malformed answer %q", r.URL.Host, r.URL.Path)
		})
		f.add(1)
		time.Sleep(time.Second)
		assert.Contains(f, f.logged(), `notify[0]: lookup [host], or a malformed answer \"[path]\"`)
		assert.NotRegexp(f, "hidden|hunter2", f.logged())
	},
	"410 Gone is not retried": func(f *fixture) {
		f.answerWith(http.StatusGone, "")
		f.add(1)
		time.Sleep(time.Minute)
		assert.Len(f, f.triesAt("0.hidden.test"), 1)
		f.assertMetric("imdp_abandoned_total", 1)
		assert.Equal(f, []string{"notify[0]: 1 given up, the latest at 2000-01-01 00:00 UTC: " +
			"the receiver answered 410 Gone; remove it from `notify`"}, f.Problems())
		f.SetReceivers([]config.Receiver{second})
		assert.Empty(f, f.Problems())
	},
	"a notification is given up after a day": func(f *fixture) {
		f.answerWith(http.StatusInternalServerError, "")
		f.add(1)
		f.age(giveUpAfter - time.Minute)
		time.Sleep(time.Minute - time.Second)
		f.assertMetric("imdp_abandoned_total", 0)
		f.add(1)
		time.Sleep(2 * sweepEvery)
		f.assertMetric("imdp_abandoned_total", 1)
		assert.Equal(f, 1, f.stored())
		assert.Contains(f, f.logged(), `"receiver":"notify[0]","count":1,"reason":"not delivered within 24 hours"`)
	},
	"a removed receiver gets nothing until it is put back": func(f *fixture) {
		f.answerWith(http.StatusInternalServerError, "")
		f.add(1)
		synctest.Wait()
		f.SetReceivers([]config.Receiver{second})
		f.answerWith(http.StatusOK, "")
		f.add(1)
		time.Sleep(time.Minute)
		assert.Len(f, f.triesAt("0.hidden.test"), 1)
		f.assertMetric("imdp_owed_messages", 0)
		f.SetReceivers([]config.Receiver{first})
		time.Sleep(time.Second)
		assert.Len(f, f.triesAt("0.hidden.test"), 2)
		assert.Zero(f, f.stored())
	},
	"a restart repeats at once what was in flight": func(f *fixture) {
		f.hangAt("0.hidden.test")
		f.add(1)
		synctest.Wait()
		f.Close()
		f.hangAt("")
		f.start(first)
		time.Sleep(2 * time.Second)
		tries := f.triesAt("0.hidden.test")
		require.Len(f, tries, 2)
		assert.Equal(f, tries[0].id, tries[1].id)
	},
}

func TestSender(t *testing.T) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, filepath.Join(t.TempDir(), "store.db"))
				f.start(first)
				test(f)
			})
		})
	}
}

func TestAnUntrustedCertificateNamesTheSetting(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	receiver := config.Receiver{URL: config.Secret(server.URL), Key: key}
	err := post(t.Context(), transport, receiver, notify.Notification{})
	assert.ErrorContains(t, err, "unknown authority; tls.ca")
}

func TestTheSweepKeepsTheNewestOfEachReceiver(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		f := newFixture(t, newStore())
		f.Sender = &Sender{opts: Options{Queue: f.queue, Metrics: telemetry.NewMetrics(), Log: zerolog.New(f)}}
		f.receivers.Store(&map[string]config.Receiver{})
		f.problems = newProblems()
		f.maxOwed = 5
		f.queue.Subscribe(notify.Subscribers{protocol.EventDelegationEnded: {"old", "full"}})
		f.add(1)
		f.age(giveUpAfter + time.Minute)
		f.queue.Subscribe(notify.Subscribers{protocol.EventDelegationEnded: {"full"}})
		f.add(600)
		f.age(time.Hour)
		f.queue.Subscribe(notify.Subscribers{protocol.EventDelegationEnded: {"old", "full"}})
		f.add(5)
		f.sweep(t.Context())

		backlogs, err := f.queue.Backlogs(t.Context())
		require.NoError(t, err)
		require.Len(t, backlogs, 2)
		for _, b := range backlogs {
			assert.Equal(t, 5, b.Count)
			assert.WithinDuration(t, time.Now(), b.Oldest, 30*time.Minute)
		}
		assert.Contains(t, f.logged(), `"receiver":"no longer in the config","count":600,"reason":"more than 5 were`)
	})
}
