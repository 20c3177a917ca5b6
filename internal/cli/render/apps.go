package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol/identity"
)

// Apps writes one row for each app of the directory.
func Apps(w io.Writer, fleet *ledger.Fleet) {
	var rows [][]string
	for _, app := range fleet.Apps {
		directory := ""
		if held := app.DirectoryVersion; held != nil && *held == fleet.DirectoryVersion {
			directory = "current"
		} else if held != nil {
			directory = "behind"
		}
		var labels, keys []string
		for _, name := range slices.Sorted(maps.Keys(app.Labels)) {
			labels = append(labels, name+"="+app.Labels[name])
		}
		for _, pair := range app.SignsWith {
			keys = append(keys, keyPair(pair))
		}
		rows = append(rows, []string{
			app.AppID, strings.ReplaceAll(string(app.State), "_", " "), strconv.Itoa(app.Processes),
			strings.Join(app.Versions, ","), age(app.LastHeard), directory, count(app.OpenOriginated),
			count(app.OpenReceived), strings.Join(keys, ","), strings.Join(labels, ","),
		})
	}
	table(w, "APP STATE PROCESSES VERSION HEARD DIRECTORY STARTED RECEIVED KEYS LABELS", rows)
	fmt.Fprintf(w, "\ndirectory: version %d\n", fleet.DirectoryVersion)
}

// keyPair names the app's public key and then governance's.
func keyPair(pair ledger.KeyPair) string {
	own, ownErr := identity.ParsePublic(pair.PublicKey)
	governance, governanceErr := identity.ParsePublic(pair.GovernanceKey)
	if ownErr != nil || governanceErr != nil {
		return "shared"
	}
	return own.Short() + "+" + governance.Short()
}

// watch writes the state of a sidecar's watch. The sidecar of the first release reports none.
func watch(w io.Writer, status *agentapi.Watch) {
	if status == nil {
		return
	}
	line := "watch: " + string(status.State)
	if status.DirectoryVersion != 0 {
		line += fmt.Sprintf(", directory version %d", status.DirectoryVersion)
	}
	if status.LastError != "" {
		line += ": " + status.LastError
	}
	fmt.Fprintf(w, "\n%s\n", plain.Line(line))
	for _, problem := range status.Problems {
		fmt.Fprintln(w, plain.Line("directory: "+problem))
	}
}
