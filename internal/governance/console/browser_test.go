//go:build integration

package console_test

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

var (
	update      = flag.Bool("update", false, "write docs/guides/console.png")
	screenshots = flag.String("screenshots", "", "a folder for pictures of every page, at each width and in each theme")
)

// browser is headless Chromium, which can reach nothing but this machine.
type browser struct {
	t    *testing.T
	ctx  context.Context
	base string
}

// newBrowser fails the test on any exception, and on anything that the content policy blocks.
func newBrowser(t *testing.T, base string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.NoSandbox,
		chromedp.DisableGPU,
		chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	tab, stopTab := chromedp.NewContext(allocator)
	ctx, cancel := context.WithTimeout(tab, 10*meshtest.Patience)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		stopTab()
		stopAllocator()
		listening.Wait()
	})
	b := &browser{t, ctx, base + "/console/"}
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)),
		"this test needs Chromium (Debian: apt-get install chromium fonts-dejavu-core)")
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			// Pages that explain a 4xx are logged as network errors.
			if message.Source != "network" && (message.Type == chromedp.ConsoleError || message.IsException()) {
				t.Errorf("the browser logged %s", message)
			}
		}
	})
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *browser) open(address string) { b.do(chromedp.Navigate(b.base + address)) }

// follow clicks, and waits for the page that comes.
func (b *browser) follow(selector chromedp.CSS) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, chromedp.Click(selector))
	require.NoError(b.t, err)
}

func (b *browser) signIn(token string) {
	b.do(chromedp.SendKeys(chromedp.CSS(`[name=token]`), token))
	b.follow(`.sign-in button`)
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	require.NoError(b.t, err)
	return value
}

func (b *browser) text() string { return run(b, chromedp.Evaluate[string](`document.body.innerText`)) }

func (b *browser) count(selector string) int {
	return run(b, chromedp.Evaluate[int](fmt.Sprintf(`document.querySelectorAll(%q).length`, selector)))
}

func (b *browser) await(want string) {
	b.t.Helper()
	meshtest.Eventually(b.t, "the page says "+want, func() bool {
		// This call fails while a page is being replaced.
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
		return strings.Contains(text, want)
	})
}

// look opens a page at the widths of a phone and a desktop, and checks that it does not scroll sideways.
func (b *browser) look(name, address string) {
	b.open(address)
	for _, width := range []int64{375, 1280} {
		b.do(chromedp.EmulateViewport(width, 800))
		assert.LessOrEqual(b.t, run(b, chromedp.Evaluate[int64](`document.documentElement.scrollWidth`)), width, name)
		if *screenshots == "" {
			continue
		}
		b.do(chromedp.EmulateViewport(width, 1100))
		for _, theme := range []string{"dark", "light"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
			})
			require.NoError(b.t, err)
			b.save(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, theme)))
		}
	}
}

func (b *browser) save(path string) {
	require.NoError(b.t, os.WriteFile(path, run(b, chromedp.CaptureScreenshot()), 0o644))
}

func TestInABrowser(t *testing.T) {
	o := newOffice(t)
	o.backdate()
	o.Start()
	b := newBrowser(t, o.Governance.Client.URL)

	b.open("?originator=planner")
	b.signIn("wrong")
	assert.Contains(t, b.text(), "That is not the token")
	b.signIn(o.Governance.Token)
	assert.Equal(t, b.base+"?originator=planner", run(b, chromedp.Location()))
	assert.Empty(t, run(b, chromedp.Evaluate[string](`document.cookie`)))

	// The list changes by itself, and what is being typed stays.
	b.open("")
	b.do(chromedp.SendKeys(chromedp.CSS(`[name=user_id]`), "u-2001"))
	o.ask("helpdesk", "search", "stay", "u-1044")
	o.finish("helpdesk", "refund", "", "u-1044")
	root := o.finish("planner", "compile-report", "report", "u-2001")
	o.finish("helpdesk", "translate", "UNSUPPORTED_LANGUAGE", "u-1047")
	o.finish("helpdesk", "interpret", "", "u-1047")
	o.finish("helpdesk", "translate", "", "u-1041")
	for _, want := range []string{"UNSUPPORTED_LANGUAGE", "RUNNING", "u-1041"} {
		b.await(want)
	}

	b.do(chromedp.Click(chromedp.CSS(`#pause`)))
	b.await("Paused")
	b.follow(`.filters button`)
	assert.Equal(t, 6, b.count(`tbody tr`))
	b.follow(`tbody tr:last-child a`)
	assert.Contains(t, b.text(), string(root))
	assert.Equal(t, []int{1, 5}, []int{b.count(`.depth-0`), b.count(`.depth-1`)})
	for _, want := range []string{"SUCCESS", "TIMEOUT", "no rule of planner allows refund at billing via researcher"} {
		assert.Contains(t, b.text(), want)
	}
	if *update {
		b.do(chromedp.EmulateViewport(1280, 875))
		b.save(project.Path("docs/guides/console.png"))
	}
	b.look("chain", "chain?originator=planner&id="+string(root))
	for _, name := range everyPage {
		b.look("full-"+name, name)
	}

	// Markup stays text, whether it comes with the page or with an update.
	b.open("")
	marked := o.finish("helpdesk", "quote", "", markup)
	b.await(markup)
	given := url.QueryEscape(markup)
	for _, address := range []string{"", "chain?originator=helpdesk&id=" + string(marked)} {
		assert.Zero(t, b.count(`main img`))
		b.open(address)
		for _, want := range []string{markup, "<b>rule</b>"} {
			assert.Contains(t, b.text(), want)
		}
	}
	for _, address := range []string{"chain?originator=planner&id=" + given, "graph?app=" + given} {
		b.open(address)
		assert.Contains(t, b.text(), markup)
		assert.Zero(t, b.count(`main img`))
	}
	b.open("?id=" + given)
	assert.Equal(t, markup, run(b, chromedp.Value(chromedp.CSS(`[name=id]`))))
	assert.Zero(t, b.count(`main img`))

	// A failed reload appears on an open page, and disappears when the file is fixed.
	b.open("")
	o.Write("policy.yaml", strings.Replace(officePolicy, "budget:", "budgte:", 1))
	b.await("The policy could not be reloaded")
	b.look("failed-reload", "")
	o.Write("policy.yaml", officePolicy)
	meshtest.Eventually(t, "the banner is gone", func() bool { return b.count(`.alert`) == 0 })

	// An open page says when the server is gone, and goes to the sign-in form when its session ends.
	o.Governance.Kill()
	b.await("Out of date")
	o.Governance.Start()
	b.await("Live")
	o.Write("keys/governance.token", token)
	o.Governance.Signal(syscall.SIGHUP)
	b.await("Paste your operator’s token")
	b.signIn(token)
	b.follow(`header button`)
	b.open("")
	assert.Equal(t, 1, b.count(`.sign-in`))
}

func TestPagesFitEmptyAndCrowded(t *testing.T) {
	s := newSite(t, filepath.Join(t.TempDir(), "store.db"), testPolicy, epoch)
	b := newBrowser(t, s.url)
	b.look("sign-in", "")
	b.signIn(token)
	b.look("error", "chain?originator=a&id=gone")
	for _, name := range everyPage {
		b.look("empty-"+name, name)
	}

	addHistory(s)
	b.look("small-graph", "graph?app=b")

	s.fill(shape{apps: 100, span: 7 * 24 * time.Hour, denied: 2}, 10_000)
	long, user := strings.Repeat("long-name", 7), strings.Repeat("u", 256)
	root := s.verify(s.ask(request(long, protocol.ID(strings.Repeat("i", 128)), "app-1", "work", user)))
	for i := range 30 {
		id := root.DelegationID.Child(protocol.Chain{long, "app-1"})
		s.ask(request(long, id, fmt.Sprint("tool-", i%20), "work", ""))
	}
	s.end(s.ask(request(long, root.DelegationID.Child(protocol.Chain{long, "app-1"}), long[1:], long, "")),
		protocol.StatusRejected, protocol.Code(user), 0)
	b.look("crowded-chain", "chain?originator="+long+"&id="+string(root.DelegationID))
	b.look("crowded-focus", "graph?period=7d&app=app-1")
	for name, query := range map[string]string{
		"": "", "graph": "?period=7d", "denials": "", "budgets": "?period=7d", "audit": "",
	} {
		b.look("crowded-"+name, name+query)
	}
	s.tamper(`UPDATE audit SET tokens = 1 WHERE seq = 300`)
	b.open("audit")
	b.follow(`.verdict button`)
	b.await("The chain is broken")
	b.look("broken-audit", "audit")
}
