package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/governance/ledger"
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
