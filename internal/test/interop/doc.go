// Package interop tests the product against clients and servers that others wrote. It is a module of its own, so
// that their libraries stay out of the product's go.mod.
package interop
