package config

import (
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/identity"
)

// AddFlags defines the flags that override a config file.
func AddFlags(flags *pflag.FlagSet) {
	flags.String("listen", "", "HOST:PORT for signed requests from other parties")
	flags.String("local-listen", "", "HOST:PORT for the local API")
	flags.String("store", "", "SQLite path, postgres:// URL, or file:PATH or env:NAME that gives one")
	AddLogFlags(flags)
}

// AddLogFlags defines those of the flags that can apply to several configs at once.
func AddLogFlags(flags *pflag.FlagSet) {
	flags.String("log-level", "", "debug, info, warn or error")
	flags.String("log-format", "", "auto, json or text")
}

// flagNames maps a key to the flag that overrides it.
var flagNames = map[string]string{
	"listen":       "listen",
	"local.listen": "local-listen",
	"store":        "store",
	"log.level":    "log-level",
	"log.format":   "log-format",
}

// loader reads one config file, and applies the variables and flags that override it.
type loader struct {
	Resolver
	file   *yamlfile.File
	root   yamlfile.Value
	flags  *pflag.FlagSet
	layers *viper.Viper
	// holders maps each secret to where it was first used.
	holders map[Secret]holder
	// owners does the same for public keys.
	owners map[identity.Public]holder
	// lacksIdentity is set once a missing `identity` has been reported.
	lacksIdentity bool
}

func newLoader(path string, flags *pflag.FlagSet) (*loader, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	return &loader{
		file:    file,
		root:    file.Root(),
		flags:   flags,
		layers:  viper.New(),
		holders: map[Secret]holder{},
		owners:  map[identity.Public]holder{},
	}, nil
}

// setting returns the value of a dotted key: from a flag, else from a variable, else from the file. The file's value is
// given to viper undecoded, because viper's own decoding would lose the line number and turn 007 into 7.
func (l *loader) setting(key string) yamlfile.Value {
	inFile := l.root
	for part := range strings.SplitSeq(key, ".") {
		inFile = inFile.Get(part)
	}
	origin := "IMDP_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
	// These calls fail only on a missing key or flag.
	_ = l.layers.MergeConfigMap(map[string]any{key: inFile})
	_ = l.layers.BindEnv(key, origin)
	if name := flagNames[key]; l.flags != nil && l.flags.Changed(name) {
		_ = l.layers.BindPFlag(key, l.flags.Lookup(name))
		origin = "--" + name
	}
	if text, ok := l.layers.Get(key).(string); ok {
		return inFile.Override(origin, text)
	}
	return inFile
}
