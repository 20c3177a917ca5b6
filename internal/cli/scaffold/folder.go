package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/cli/check"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// DefaultBasePort is governance's port in a new mesh.
const DefaultBasePort = 8700

// Ports are given out in blocks: ten ports for signed listeners, and then ten for the local listeners of the same
// parties.
const (
	blockSize = 10
	maxPort   = 65535
)

// app is a sidecar that exists in the folder, or is about to be added.
type app struct {
	id, url string
	config  *document
	// echoes is whether it offers the starter capability.
	echoes bool
	// inDirectory is whether it has an identity, and governance lists its public key. Two such apps need no
	// shared secret.
	inDirectory bool
}

// document is a YAML file that exists or is about to be written, and the items that are being added to it.
type document struct {
	*yamlfile.File
	edit  *yamlfile.Edit
	path  string
	isNew bool
}

// folder is a mesh as it is on disk, and the changes that are planned for it. It reads the YAML without loading the
// configs, so it also works on a machine that does not have their secrets.
type folder struct {
	changes
	documents          []*document
	governance, policy *document
	governanceURL      string
	// governanceKeys are governance's public keys. There are none in a mesh that only shares secrets.
	governanceKeys []string
	// listed holds governance's entry for each app that it had before.
	listed    map[string]yamlfile.Value
	apps      []*app
	basePort  int
	usedPorts map[int]bool
}

func openFolder(dir string, basePort int) (*folder, error) {
	f := &folder{
		changes:   changes{dir: dir, planned: map[string]string{}},
		basePort:  basePort,
		usedPorts: map[int]bool{},
	}
	layout, err := check.Discover(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, check.ErrNoConfig) {
		return nil, err
	}
	entries, _ := os.ReadDir(dir) // Discover has reported any error that matters.
	for _, entry := range entries {
		f.planned[strings.ToLower(entry.Name())] = f.join(entry.Name())
	}
	switch {
	case layout.Governance != "":
		return f, f.read(layout)
	case len(layout.Sidecars) > 0:
		return nil, fmt.Errorf("%s has sidecars but no governance config, so no app can be registered; "+
			"put that config there, or use a new folder", dir)
	}
	f.basePort = cmp.Or(f.basePort, DefaultBasePort)
	listen, local := f.nextAddresses()
	f.secret("governance.token")
	f.governanceKeys = []string{f.identity(protocol.GovernanceID)}
	f.governanceURL = "http://" + listen
	f.governance = f.create("governance.yaml", fill("governance.yaml", "{listen}", listen, "{local}", local))
	f.policy = f.create("policy.yaml", fill("policy.yaml"))
	return f, f.err
}

func (f *folder) read(layout check.Layout) (err error) {
	f.governance, err = f.open(layout.Governance)
	if err != nil {
		return err
	}
	f.governanceURL = f.notePorts(f.governance)
	f.listed = byKey(f.governance.Root().Get("apps"), "app_id")
	policyPath := f.governance.Root().Get("policy").Required("give the path of the policy file").Path()
	if err := f.governance.Err(); err != nil {
		return err
	}
	f.policy, err = f.open(f.governance.Root().Shown(policyPath))
	if err != nil {
		return err
	}
	for _, path := range layout.Sidecars {
		d, err := f.open(path)
		if err != nil {
			return err
		}
		root := d.Root()
		id := root.Get("app_id").Name()
		f.apps = append(f.apps, &app{
			id:          id,
			url:         f.notePorts(d),
			config:      d,
			echoes:      echoes(root.Get("manifest").Path()),
			inDirectory: len(root.Get("identity").List()) > 0 && len(f.listed[id].Get("public_keys").List()) > 0,
		})
		f.governanceURL = cmp.Or(root.Get("governance").Get("url").Text(), f.governanceURL)
	}
	f.governanceKeys, err = f.findGovernanceKeys()
	return err
}

func (f *folder) open(path string) (*document, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	d := &document{File: file, edit: file.Edit(), path: path}
	f.documents = append(f.documents, d)
	return d, nil
}

// create plans a new file. If the text is not YAML, it sets f.err and returns nil.
func (f *folder) create(name string, text []byte) *document {
	path := f.claim(name)
	file, err := yamlfile.Parse(path, text)
	if err != nil {
		f.fail(err)
		return nil
	}
	d := &document{File: file, edit: file.Edit(), path: path, isNew: true}
	f.documents = append(f.documents, d)
	return d
}

// notePorts marks a config's ports as used, and returns the config's URL. The first config sets the base port.
func (f *folder) notePorts(d *document) string {
	listen, local, url := config.Addresses(d.Root())
	for _, address := range []string{listen, local} {
		_, digits, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(digits)
		f.usedPorts[port] = true
		f.basePort = cmp.Or(f.basePort, port)
	}
	return url
}

func (f *folder) nextAddresses() (listen, local string) {
	port := f.basePort
	for slot := 1; port == 0 || f.usedPorts[port] || f.usedPorts[port+blockSize]; slot++ {
		port = f.basePort + slot/blockSize*2*blockSize + slot%blockSize
	}
	if port+blockSize > maxPort {
		f.fail(fmt.Errorf("the ports from %d up run out; give a lower --base-port", f.basePort))
	}
	f.usedPorts[port], f.usedPorts[port+blockSize] = true, true
	return fmt.Sprintf("127.0.0.1:%d", port), fmt.Sprintf("127.0.0.1:%d", port+blockSize)
}

func echoes(manifestPath string) bool {
	file, err := yamlfile.Read(manifestPath)
	return err == nil && slices.ContainsFunc(file.Root().Get("capabilities").List(), func(c yamlfile.Value) bool {
		return c.Get("capability_id").Text() == starterCapability
	})
}

// byKey maps the value of one key of each item to the item.
func byKey(list yamlfile.Value, key string) map[string]yamlfile.Value {
	items := map[string]yamlfile.Value{}
	for _, item := range list.List() {
		items[item.Get(key).Text()] = item
	}
	return items
}
