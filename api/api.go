// Package api holds the documents that describe imdp to other programs.
package api

import "embed"

// Schemas has schemas/KIND.json, the JSON Schema of each kind of file that users write.
//
//go:embed schemas/*.json
var Schemas embed.FS
