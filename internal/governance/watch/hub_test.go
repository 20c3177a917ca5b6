package watch

import (
	"context"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// fixture is a hub on a real ledger and a fake clock. Version 5 of its directory lists the apps a, b and c.
type fixture struct {
	*testing.T
	*Hub
	store *ledger.Store
	apps  signedhttp.Directory
	ahead []int64
}

// call is a watch that has been sent.
type call struct {
	hangUp context.CancelFunc
	done   atomic.Bool
	answer httpx.Answer
	err    error
}

func newFixture(t *testing.T) *fixture {
	store, err := ledger.Open(t.Context(),
		sqldb.Options{Source: filepath.Join(t.TempDir(), "ledger.db"), Owner: protocol.GovernanceID})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	f := &fixture{T: t, store: store}
	f.Hub = New(Options{Ledger: store, Apps: &f.apps, Ahead: func(v int64) { f.ahead = append(f.ahead, v) }})
	t.Cleanup(f.Close)
	f.publish(5, "a", "b", "c")
	return f
}

func (f *fixture) publish(version int64, ids ...string) {
	directory := &protocol.Directory{Version: version, StoreID: "store"}
	var parties []*signedhttp.Party
	for _, id := range ids {
		directory.Apps = append(directory.Apps, protocol.DirectoryApp{AppID: id})
		parties = append(parties, signedhttp.NewParty(id, "", []string{"key of " + id}))
	}
	require.NoError(f, f.store.Update(time.Now, func(b *ledger.Batch) {
		b.PutDirectory(version, directory.Apps)
		b.Append(audit.Entry{Event: audit.EventDirectory})
	}))
	f.apps.Replace(parties...)
	f.SetDirectory(directory)
	synctest.Wait()
}

// send returns once the watch has been answered or is being held.
func (f *fixture) send(appID string, w protocol.Watch) *call {
	ctx, cancel := context.WithCancel(f.Context())
	c := &call{hangUp: cancel}
	go func() {
		c.answer, c.err = f.Watch(ctx, appID, f.apps.Find(appID).Keys[0], &w)
		c.done.Store(true)
	}()
	synctest.Wait()
	return c
}

// sendRecord has a message other than a watch authenticated.
func (f *fixture) sendRecord(appID string) {
	router := chi.NewRouter()
	verifier := signedhttp.Verifier{
		Self: protocol.GovernanceID, Parties: &f.apps, Bodies: httpx.NewBodies(1<<20, 1<<20, time.Second, nil),
	}
	verifier.Mount(router, signedhttp.Route{
		Kind: protocol.TypeRecord, Method: http.MethodPost, Path: protocol.PathRecord,
		Handle: func(context.Context, signedhttp.Message) (httpx.Answer, error) {
			return httpx.Answer{Status: http.StatusOK}, nil
		},
	})
	client := signedhttp.Client{Self: appID, MaxAnswer: 1 << 10}
	client.Transport = meshtest.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, r)
		return w.Result(), nil
	})
	_, err := client.Do(f.Context(), signedhttp.NewParty(protocol.GovernanceID, "", []string{"key of " + appID}),
		signedhttp.Call{Kind: protocol.TypeRecord, URL: protocol.PathRecord, Body: []byte("{}")})
	require.NoError(f, err)
}

func (f *fixture) answerTo(c *call) (answer protocol.WatchAnswer) {
	require.True(f, c.done.Load(), "the watch is still held")
	require.NoError(f, c.err)
	require.Nil(f, protocol.Unmarshal(c.answer.Body, &answer))
	return answer
}

func (f *fixture) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) firstApp() ledger.FleetApp {
	fleet, err := f.store.Fleet(f.Context())
	require.NoError(f, err)
	return fleet.Apps[0]
}

func holding(version int64) protocol.Watch {
	return protocol.Watch{WantsDirectory: true, DirectoryVersion: version, DirectoryStoreID: "store"}
}

func TestHub(t *testing.T) {
	for name, test := range map[string]func(*fixture){
		"a watch with nothing new is held, and then answered empty": func(f *fixture) {
			c := f.send("a", holding(5))
			f.pass(protocol.WatchHold - time.Millisecond)
			assert.False(f, c.done.Load())
			f.pass(time.Millisecond)
			assert.Zero(f, f.answerTo(c))
			assert.Empty(f, f.held)
		},
		"a change sends one shared copy to those who want it": func(f *fixture) {
			a, b, sharedKey := f.send("a", holding(5)), f.send("b", holding(5)), f.send("c", protocol.Watch{})
			f.publish(6, "a", "b", "c", "d")
			assert.Len(f, f.answerTo(a).Directory.Apps, 4)
			assert.Same(f, &a.answer.Body[0], &b.answer.Body[0])
			assert.False(f, sharedKey.done.Load())
			assert.False(f, f.send("a", holding(6)).done.Load())
			open, sent, version := f.Counts()
			assert.Equal(f, []int64{2, 2, 6}, []int64{int64(open), sent, version})
		},
		"a sidecar that is ahead gets nothing, unless its directory is from another store": func(f *fixture) {
			w := holding(9)
			assert.False(f, f.send("a", w).done.Load())
			assert.Equal(f, []int64{9}, f.ahead)
			w.DirectoryStoreID = "another"
			assert.EqualValues(f, 5, f.answerTo(f.send("a", w)).Directory.Version)
		},
		"an order wakes only the apps that it concerns": func(f *fixture) {
			a, b, c := f.send("a", holding(5)), f.send("b", holding(5)), f.send("c", holding(5))
			require.NoError(f, f.store.Update(time.Now, func(batch *ledger.Batch) {
				d := &ledger.Delegation{Key: ledger.KeyOf("a", "del-1"), Originator: "a", Delegate: "b"}
				d.Decision = protocol.Allow
				batch.OrderStop(d, "stopped", time.Now().Add(time.Hour))
				batch.Append(audit.Entry{Event: audit.EventDirectory})
			}))
			synctest.Wait()
			stops := f.answerTo(a).Stops
			require.Len(f, stops, 1)
			assert.Equal(f, stops, f.answerTo(b).Stops)
			assert.False(f, c.done.Load())
			assert.Equal(f, stops, f.answerTo(f.send("a", holding(5))).Stops, "a second replica catches up")
			assert.Empty(f, f.answerTo(f.send("a", protocol.Watch{DryRun: true})).Stops)
			assert.False(f, f.send("a", protocol.Watch{StopsAfter: stops[0].Seq}).done.Load())
		},
		"a removed app and a withdrawn key get nothing more": func(f *fixture) {
			a, b := f.send("a", holding(5)), f.send("b", holding(5))
			f.apps.Replace(f.apps.Find("a"), signedhttp.NewParty("b", "", []string{"a new key"}))
			f.WakeAll()
			synctest.Wait()
			require.ErrorIs(f, b.err, errWithdrawn)
			assert.False(f, a.done.Load())
			f.publish(6, "b")
			require.ErrorIs(f, a.err, errWithdrawn)
		},
		"too many watches end the oldest of that app": func(f *fixture) {
			other, oldest := f.send("b", holding(5)), f.send("a", holding(5))
			for range maxPerApp - 1 {
				f.send("a", holding(5))
			}
			f.send("a", protocol.Watch{NoWait: true})
			assert.False(f, oldest.done.Load())
			assert.False(f, f.send("a", holding(5)).done.Load())
			require.ErrorIs(f, oldest.err, errTooMany)
			assert.False(f, other.done.Load())
		},
		"closing ends every watch at once": func(f *fixture) {
			c := f.send("a", holding(5))
			f.Close()
			synctest.Wait()
			require.ErrorIs(f, c.err, errClosing)
			require.ErrorIs(f, f.send("a", holding(5)).err, errClosing)
		},
		"an app that sends only other messages is shown as having no watch": func(f *fixture) {
			f.pass(time.Second)
			f.sendRecord("a")
			sent := time.Now()
			f.pass(3 * storeEvery)
			assert.Equal(f, ledger.AppNoWatch, f.firstApp().State)
			assert.WithinDuration(f, sent, f.firstApp().LastHeard, 0)
		},
		"presence follows the connection": func(f *fixture) {
			f.send("a", protocol.Watch{DryRun: true})
			f.pass(storeEvery)
			assert.Equal(f, ledger.AppNeverSeen, f.firstApp().State)
			w := holding(5)
			w.Version, w.Process, w.NoWait = "v2", "p", true
			f.send("a", w)
			w.NoWait = false
			c := f.send("a", w)
			f.pass(storeChanges)
			app := f.firstApp()
			assert.Equal(f, ledger.AppWatching, app.State)
			assert.Equal(f, []string{"v2"}, app.Versions)
			assert.EqualValues(f, 5, *app.DirectoryVersion)
			c.hangUp()
			f.pass(hangUpGrace)
			assert.Equal(f, ledger.AppAway, f.firstApp().State)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
		})
	}
}
