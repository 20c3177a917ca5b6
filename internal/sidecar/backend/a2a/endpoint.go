package a2a

import (
	"net/url"
	"slices"
	"strings"
)

// endpoints returns the URLs at which the agent may take requests, the likelier one first. Home is the manifest's URL,
// and named is the one in the card.
//
// The card chooses only the path. The scheme and host are always the manifest's, so that no token or context goes to
// a host that the operator did not name. An agent behind a proxy often does not know the prefix under which it is
// served, so the card's path is first tried under the manifest's path, and then as it is.
func endpoints(home, named *url.URL) []*url.URL {
	asNamed := home.ResolveReference(named).EscapedPath()
	if named.Path == "" {
		asNamed = "/"
	}
	prefix, _, underWellKnown := strings.Cut(home.EscapedPath(), wellKnown)
	paths := slices.Compact([]string{underPrefix(prefix, named.EscapedPath()), asNamed})
	if strings.HasSuffix(home.Path, ".json") && !underWellKnown {
		// The place of a card file says nothing about the place of the agent.
		paths = []string{asNamed}
	}
	var urls []*url.URL
	for _, path := range paths {
		// The path was escaped by the url package, so it can be unescaped.
		plain, _ := url.PathUnescape(path)
		urls = append(urls, &url.URL{
			Scheme: home.Scheme, Host: home.Host, Path: plain, RawPath: path, RawQuery: mergeQueries(home, named),
		})
	}
	return urls
}

// underPrefix appends path to prefix, without repeating the segments with which one ends and the other begins.
func underPrefix(prefix, path string) string {
	if path == "" && prefix != "" {
		return prefix
	}
	prefix = strings.TrimSuffix(prefix, "/")
	path = "/" + strings.TrimPrefix(path, "/")
	for i := range len(prefix) {
		if prefix[i] == '/' && strings.HasPrefix(path+"/", prefix[i:]+"/") {
			return prefix[:i] + path
		}
	}
	return prefix + path
}

// mergeQueries keeps the manifest's query as it was written, and adds the card's other parameters.
func mergeQueries(home, named *url.URL) string {
	if home.RawQuery == "" {
		return named.RawQuery
	}
	others := named.Query()
	for name := range home.Query() {
		others.Del(name)
	}
	return joinQueries(home.RawQuery, others.Encode())
}

func joinQueries(first, second string) string { return strings.Trim(first+"&"+second, "&") }
