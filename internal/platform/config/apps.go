package config

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const (
	maxApps   = 10_000
	maxLabels = 16
	// maxDirectorySize is half of the default limits.max_body, so that a sidecar can take the directory in.
	maxDirectorySize = 8 << 20
)

// apps reads governance's list of apps. It returns nil if there is no list, which differs from an empty one.
func (l *loader) apps() []App {
	list := l.root.Get("apps")
	items := list.List()
	if !list.IsList() {
		return nil
	}
	if len(items) > maxApps {
		list.Problem("has %d apps; the limit is %d", len(items), maxApps)
		return nil
	}
	apps := make([]App, 0, len(items))
	names := yamlfile.Distinct{}
	for _, v := range items {
		app := l.app(v.Keys("app_id", "url", "keys", "public_keys", "labels"))
		names.Add(v.Get("app_id"), app.AppID)
		apps = append(apps, app)
	}
	if size := len(protocol.Marshal(DirectoryApps(apps))); size > maxDirectorySize {
		list.Problem("makes a directory of %s; the limit is %s, so use fewer or shorter labels",
			humanize.IBytes(uint64(size)), humanize.IBytes(maxDirectorySize))
	}
	return apps
}

func (l *loader) app(v yamlfile.Value) App {
	app := App{AppID: appID(v.Get("app_id")), URL: l.baseURL(v.Get("url")), Labels: labels(v.Get("labels"))}
	app.Keys, app.PublicKeys = l.credentials(v)
	if len(app.PublicKeys) > 0 {
		v.Get("url").Required("its peers learn from it where the app is; give the `public_url` of its sidecar")
	}
	return app
}

func labels(v yamlfile.Value) map[string]string {
	all := map[string]string{}
	for name, value := range v.Members() {
		if !protocol.ValidName(name) {
			value.Problem("must have a name of %s", protocol.NameRule)
		}
		all[name] = value.Label()
	}
	if len(all) > maxLabels {
		v.Problem("has %d labels; the limit is %d", len(all), maxLabels)
		return nil
	}
	if len(all) == 0 {
		return nil
	}
	return all
}

// DirectoryApps returns what the directory says of the apps, in the order of their ids. It holds no secret.
// It returns nil only for nil.
func DirectoryApps(apps []App) []protocol.DirectoryApp {
	if apps == nil {
		return nil
	}
	listed := make([]protocol.DirectoryApp, len(apps))
	for i, app := range apps {
		listed[i] = protocol.DirectoryApp{AppID: app.AppID, URL: app.URL, Labels: app.Labels}
		for _, key := range app.PublicKeys {
			listed[i].PublicKeys = append(listed[i].PublicKeys, key.String())
		}
	}
	slices.SortFunc(listed, func(a, b protocol.DirectoryApp) int { return strings.Compare(a.AppID, b.AppID) })
	return listed
}
