package check

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"

	"imdp/internal/capability/manifest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
)

// Report is what Check found. Its JSON form is the output of `imdp check --json`.
type Report struct {
	OK bool `json:"ok"`
	// Files lists the files that load.
	Files    []File            `json:"files"`
	Problems yamlfile.Problems `json:"problems"`
	// Warnings do not make the check fail.
	Warnings yamlfile.Problems `json:"warnings,omitempty"`
	// Live is filled by TryLive.
	Live []Probe `json:"live,omitzero"`

	sidecars   []*sidecarFile
	governance *governanceFile
	// seen holds the absolute path of each manifest and policy that a config names.
	seen map[string]bool
}

// File is a file that loads.
type File struct {
	Path    string `json:"file"`
	Kind    Kind   `json:"kind"`
	Summary string `json:"summary"`
}

// sidecarFile and governanceFile keep the YAML beside the loaded settings, so that each problem can name its line.
type sidecarFile struct {
	*config.Sidecar
	path string
	root yamlfile.Value
	// offers is nil if the manifest does not load; a sidecar without one has an empty manifest.
	offers *manifest.Manifest
	peers  map[string]*config.Peer
	// inDirectory is whether it has an identity and governance lists a public key for it. If governance's config is
	// elsewhere, it is taken to do so.
	inDirectory bool
	// plaintext is whether its peers need allow_plaintext to call it.
	plaintext bool
}

type governanceFile struct {
	*config.Governance
	path string
	root yamlfile.Value
	// rules is nil if the policy does not load.
	rules      *policy.Policy
	policyRoot yamlfile.Value
	apps       map[string]listedApp
}

// listedApp is an entry of governance's `apps`.
type listedApp struct {
	*config.App
	at yamlfile.Value
}

func (g *governanceFile) listsKeysOf(appID string) bool {
	app, ok := g.apps[appID]
	return ok && len(app.PublicKeys) > 0
}

// Check finds every problem in one file, and in the manifest or policy that the file names. Given a folder, it checks
// all its files and also compares them with one another. It makes no calls.
func Check(path string) *Report {
	r := &Report{seen: map[string]bool{}}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		layout, err := Discover(path)
		r.failed(path, err)
		for _, file := range slices.Concat([]string{layout.Governance}, layout.Sidecars, layout.others) {
			if abs, _ := filepath.Abs(file); file != "" && !r.seen[abs] {
				r.load(file)
			}
		}
	} else {
		r.load(path)
	}
	r.crossCheck()
	r.Problems, r.Warnings = r.Problems.Sorted(), r.Warnings.Sorted()
	r.OK = r.Faults() == 0
	return r
}

// Faults counts the problems and the calls that failed.
func (r *Report) Faults() int {
	n := len(r.Problems)
	for _, probe := range r.Live {
		if probe.Outcome != OutcomeOK {
			n++
		}
	}
	return n
}

// failed records err as a problem, and reports whether err was not nil.
func (r *Report) failed(path string, err error) bool {
	r.Problems = append(r.Problems, problemsOf(path, err)...)
	return err != nil
}

func (r *Report) problem(at yamlfile.Value, format string, args ...any) {
	r.Problems = append(r.Problems, at.Describe(format, args...))
}

func (r *Report) warn(at yamlfile.Value, format string, args ...any) {
	r.Warnings = append(r.Warnings, at.Describe(format, args...))
}

func (r *Report) load(path string) {
	file, err := yamlfile.Read(path)
	if r.failed(path, err) {
		return
	}
	switch root := file.Root(); kindOf(root) {
	case KindSidecar:
		r.loadSidecar(path, root)
	case KindGovernance:
		r.loadGovernance(path, root)
	case KindManifest:
		r.loadManifest(path, allowsPlaintext(file.Path))
	case KindPolicy:
		r.loadPolicy(path)
	case KindPolicyTest:
		r.runPolicyTest(path)
	case kindEmpty:
		r.problem(root, "is empty, so if it was a config, nothing runs from it; restore it, or remove the file")
	default:
		r.problem(root,
			"is none of the five kinds of file; "+
				"its top level needs `app_id` (a sidecar), `policy` (governance), "+
				"`capabilities` (a manifest), `originators` (a policy) or `cases` (a policy's test)")
	}
}

func (r *Report) loadSidecar(path string, root yamlfile.Value) {
	s := &sidecarFile{path: path, root: root, offers: &manifest.Manifest{}, peers: map[string]*config.Peer{}}
	// The manifest is checked even if the config does not load.
	manifestPath, plaintext := root.Get("manifest").Path(), root.Get("allow_plaintext").Bool(false)
	loaded, err := config.LoadSidecar(path, nil)
	if !r.failed(path, err) {
		s.Sidecar, s.plaintext = loaded, isPlaintext(loaded.PublicURL)
		manifestPath, plaintext = s.Manifest, s.AllowPlaintext
		r.sidecars = append(r.sidecars, s)
		for i, peer := range s.Peers {
			s.peers[peer.AppID] = &s.Peers[i]
		}
		r.Files = append(r.Files, File{path, KindSidecar, s.summary()})
	}
	if manifestPath != "" {
		s.offers = nil
		if named, ok := r.findNamed(root.Get("manifest"), manifestPath); ok {
			s.offers = r.loadManifest(named, plaintext)
		}
	}
}

func (s *sidecarFile) summary() string {
	peers := english.Plural(len(s.Peers), "peer", "")
	switch {
	case len(s.Identity) > 0 && len(s.Peers) == 0:
		peers = "peers from the directory"
	case len(s.Identity) > 0:
		peers += " and those of the directory"
	}
	return fmt.Sprintf("%s at %s, %s", s.AppID, s.PublicURL, peers)
}

func (r *Report) loadGovernance(path string, root yamlfile.Value) {
	g := &governanceFile{path: path, root: root, apps: map[string]listedApp{}}
	policyPath := root.Get("policy").Path()
	loaded, err := config.LoadGovernance(path, nil)
	if !r.failed(path, err) {
		g.Governance = loaded
		r.governance = g
		for i, at := range root.Get("apps").List() {
			g.apps[g.Apps[i].AppID] = listedApp{&g.Apps[i], at}
		}
		policyPath = g.Policy
		r.Files = append(r.Files,
			File{path, KindGovernance, fmt.Sprintf("on %s, %s", g.Listen, english.Plural(len(g.Apps), "app", ""))})
	}
	if policyPath == "" {
		return
	}
	if named, ok := r.findNamed(root.Get("policy"), policyPath); ok {
		if file, err := yamlfile.Read(named); !r.failed(named, err) {
			g.rules = r.loadPolicy(named)
			g.policyRoot = file.Root()
		}
	}
}

// findNamed returns the path of the manifest or policy that a config names, and whether that file exists.
func (r *Report) findNamed(at yamlfile.Value, abs string) (string, bool) {
	r.seen[abs] = true
	if _, err := os.Stat(abs); err != nil {
		r.problem(at, "%s cannot be read: %s; paths are relative to the file that names them",
			abs, problemsOf(abs, err)[0].Message)
		return "", false
	}
	if file, err := yamlfile.Read(abs); err == nil && kindOf(file.Root()) == kindEmpty {
		r.warn(at, "%s is empty, so it allows no work; restore it if that is not meant", at.Shown(abs))
	}
	return at.Shown(abs), true
}

func (r *Report) loadManifest(path string, allowPlaintext bool) *manifest.Manifest {
	m, err := manifest.Load(path, allowPlaintext)
	if !r.failed(path, err) {
		r.Files = append(r.Files, File{path, KindManifest, countCapabilities(m)})
		r.checkFactPointers(path, m)
	}
	return m
}

func countCapabilities(m *manifest.Manifest) string {
	return english.Plural(len(m.Capabilities), "capability", "")
}

func (r *Report) loadPolicy(path string) *policy.Policy {
	p, err := policy.Load(path)
	if r.failed(path, err) {
		return nil
	}
	rules := 0
	for _, o := range p.Originators() {
		rules += len(o.Rules)
	}
	summary := english.Plural(len(p.Originators()), "originator", "") + ", " + english.Plural(rules, "rule", "")
	r.Files = append(r.Files, File{path, KindPolicy, summary})
	return p
}

// allowsPlaintext reports whether a sidecar in the same folder uses this manifest with allow_plaintext. It is for a
// manifest that is checked without its config.
func allowsPlaintext(manifestPath string) bool {
	layout, _ := Discover(filepath.Dir(manifestPath))
	return slices.ContainsFunc(layout.Sidecars, func(path string) bool {
		file, err := yamlfile.Read(path)
		return err == nil && file.Root().Get("manifest").Path() == manifestPath &&
			file.Root().Get("allow_plaintext").Bool(false)
	})
}
