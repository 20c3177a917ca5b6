// Package add asks an MCP server or an A2A agent what it offers, and appends a capability for each tool or skill to a
// sidecar's manifest. It writes no other file, and starts no work at the agent.
package add

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/cli/check"
	"imdp/internal/cli/scaffold"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/sidecar/backend"
)

// Request says whose capabilities to add, and where.
type Request struct {
	// Config is the path of the sidecar's config.
	Config string
	Agent  Agent
	// Only names the tools or skills to take. If it is empty, all are taken.
	Only []string
	// Skip names tools or skills to leave out.
	Skip []string
	// Version is this program's, which the agent is told.
	Version string
}

// Result says what Capabilities did.
type Result struct {
	AppID string
	// Offers has one entry for each chosen tool or skill.
	Offers []Offer
}

// Offer is a tool or skill, and the capability that stands for it.
type Offer struct {
	Name       string
	Capability *manifest.Capability
	// Added is false if the manifest had the capability already.
	Added bool
}

// Capabilities appends to a sidecar's manifest a capability for each tool or skill of an agent.
// After an error the manifest is unchanged.
func Capabilities(ctx context.Context, request Request) (*Result, error) {
	sidecar, err := config.LoadSidecar(request.Config, nil)
	if err != nil {
		return nil, err
	}
	if sidecar.Manifest == "" {
		return nil, fmt.Errorf("%s names no manifest; add the line `manifest: %s.manifest.yaml` to it",
			request.Config, sidecar.AppID)
	}
	agent := request.Agent.relativeTo(sidecar.Manifest)
	// A capability with a made-up name is enough to reach the agent in the way that the sidecar will.
	placeholder, err := loadItem(sidecar, newItem(agent, "agent", backend.Offer{Name: "tool"}))
	if err != nil {
		return nil, err
	}
	skills, err := check.Describe(ctx, sidecar, placeholder, request.Version)
	if err != nil {
		return nil, fmt.Errorf("cannot learn what the agent offers: %w", err)
	}
	skills, err = request.choose(skills)
	if err != nil {
		return nil, err
	}
	// The manifest is read after the agent has answered, so an edit that was saved meanwhile is kept.
	return appendSkills(sidecar, agent, skills)
}

// choose keeps the skills that the request asks for.
func (r Request) choose(skills []backend.Offer) ([]backend.Offer, error) {
	if len(skills) == 0 {
		return nil, errors.New("the agent offers no tool or skill")
	}
	var names []string
	for _, skill := range skills {
		names = append(names, skill.Name)
	}
	for _, name := range slices.Concat(r.Only, r.Skip) {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("the agent does not offer %q%s; it offers: %s",
				name, yamlfile.Suggest(name, names), strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(skills, func(skill backend.Offer) bool {
		return slices.Contains(r.Skip, skill.Name) || len(r.Only) > 0 && !slices.Contains(r.Only, skill.Name)
	}), nil
}

func appendSkills(sidecar *config.Sidecar, agent Agent, skills []backend.Offer) (*Result, error) {
	file, present, err := openManifest(sidecar)
	if err != nil {
		return nil, err
	}
	result := &Result{AppID: sidecar.AppID}
	var items strings.Builder
	var refusals []error
	for _, skill := range skills {
		item := newItem(agent, freeID(skill.Name, present, skills), skill)
		capability, err := loadItem(sidecar, item)
		if err != nil {
			refusals = append(refusals,
				fmt.Errorf("%q cannot be added; leave it out with --skip:\n%w", skill.Name, err))
			continue
		}
		at := slices.IndexFunc(present, func(c *manifest.Capability) bool {
			return check.OfferName(c) == skill.Name && check.SameAgent(c, capability)
		})
		if at >= 0 {
			result.Offers = append(result.Offers, Offer{Name: skill.Name, Capability: present[at]})
			continue
		}
		present = append(present, capability)
		result.Offers = append(result.Offers, Offer{Name: skill.Name, Capability: capability, Added: true})
		items.WriteString(item.text())
	}
	if items.Len() == 0 || refusals != nil {
		return result, errors.Join(refusals...)
	}
	return result, save(sidecar, file, items.String())
}

// openManifest reads the sidecar's manifest. One that does not exist yet reads as empty.
func openManifest(sidecar *config.Sidecar) (*yamlfile.File, []*manifest.Capability, error) {
	if _, err := os.Stat(sidecar.Manifest); errors.Is(err, fs.ErrNotExist) {
		file, err := yamlfile.Parse(sidecar.Manifest, nil)
		return file, nil, err
	}
	file, err := yamlfile.Read(sidecar.Manifest)
	if err != nil || !file.Root().Get("capabilities").IsSet() {
		return file, nil, err
	}
	loaded, err := manifest.LoadFile(file, sidecar.AllowPlaintext)
	if err != nil {
		return nil, nil, err
	}
	return file, loaded.Capabilities, nil
}

// save appends the items to the manifest, provided that the sidecar can load the outcome.
func save(sidecar *config.Sidecar, file *yamlfile.File, items string) error {
	edit := file.Edit()
	edit.Append(file.Root(), "capabilities", items)
	text, err := edit.Result()
	if err != nil {
		return err
	}
	if _, err := loadText(sidecar, text); err != nil {
		return fmt.Errorf("the manifest would not load with all of them; pick some with --only:\n%w", err)
	}
	return scaffold.Replace(sidecar.Manifest, text)
}

// loadItem loads one capability as the sidecar would. Its error has no file or line, since the item is in no file.
func loadItem(sidecar *config.Sidecar, item item) (*manifest.Capability, error) {
	loaded, err := loadText(sidecar, []byte("capabilities:\n"+item.text()))
	if problems, ok := errors.AsType[yamlfile.Problems](err); ok {
		var all []error
		for _, problem := range problems {
			key := strings.TrimPrefix(problem.Key, "capabilities[0].")
			all = append(all, fmt.Errorf("%s: %s", key, problem.Message))
		}
		return nil, errors.Join(all...)
	}
	if err != nil {
		return nil, err
	}
	return loaded.Capabilities[0], nil
}

func loadText(sidecar *config.Sidecar, text []byte) (*manifest.Manifest, error) {
	file, err := yamlfile.Parse(sidecar.Manifest, text)
	if err != nil {
		return nil, err
	}
	return manifest.LoadFile(file, sidecar.AllowPlaintext)
}
