package iam

import (
	"fmt"
	"slices"

	"imdp/internal/protocol"
)

// maxDocumentSize is IAM's limit on a managed policy, white space aside.
const maxDocumentSize = 6144

// Outcome says how well one policy converted.
type Outcome string

// The outcomes.
const (
	// Clean has a document that grants what the source does.
	Clean Outcome = "clean"
	// Gap has a document that grants less.
	Gap Outcome = "gap"
	// ManualReview has no document, because no safe one can be written without a person.
	ManualReview Outcome = "manual_review"
)

// Kind groups findings by the work that is needed to fix them.
type Kind string

// The kinds of finding.
const (
	UnmappedResource  Kind = "unmapped_resource"
	UnmappedAction    Kind = "unmapped_action"
	UnmappedCondition Kind = "unmapped_condition"
	ConditionalDeny   Kind = "conditional_deny"
	UnmappedDeny      Kind = "unmapped_deny"
	WildcardAction    Kind = "wildcard_action"
	TooLarge          Kind = "too_large"
)

// Finding is one thing that could not be converted. Any text from the source is quoted in its message.
type Finding struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`
}

func found(kind Kind, format string, args ...any) Finding {
	return Finding{kind, fmt.Sprintf(format, args...)}
}

// Document is an IAM policy document.
type Document struct {
	Version   string      `json:"Version"`
	Statement []Statement `json:"Statement"`
}

// Converted is what became of one policy.
type Converted struct {
	Name     string    `json:"name"`
	Outcome  Outcome   `json:"outcome"`
	Document *Document `json:"document,omitzero"`
	Findings []Finding `json:"findings,omitempty"`
}

// Conversion is the context type conversion_state, with the counts of RFC 6.3's example.
type Conversion struct {
	TotalPolicies int         `json:"total_policies"`
	Converted     int         `json:"converted"`
	Gaps          int         `json:"gaps"`
	ManualReview  int         `json:"manual_review"`
	Policies      []Converted `json:"policies"`
}

// Convert converts every policy. What IAM cannot express is left out of an allow and widened in a deny.
func Convert(source *Source) *Conversion {
	c := &Conversion{TotalPolicies: len(source.Policies)}
	counts := map[Outcome]*int{Clean: &c.Converted, Gap: &c.Gaps, ManualReview: &c.ManualReview}
	for _, policy := range source.Policies {
		converted := convert(policy, source.Region+":"+source.AccountID)
		*counts[converted.Outcome]++
		c.Policies = append(c.Policies, converted)
	}
	return c
}

// Kinds lists, once each, the kinds of the findings.
func (c *Conversion) Kinds() (kinds []Kind) {
	for _, policy := range c.Policies {
		for _, finding := range policy.Findings {
			if !slices.Contains(kinds, finding.Kind) {
				kinds = append(kinds, finding.Kind)
			}
		}
	}
	return kinds
}

func convert(policy Policy, home string) Converted {
	review := func(findings ...Finding) Converted {
		return Converted{Name: policy.Name, Outcome: ManualReview, Findings: findings}
	}
	document := &Document{Version: "2012-10-17"}
	var gaps []Finding
	for _, rule := range policy.Allow {
		if slices.Contains(rule.Actions, "*") {
			return review(found(WildcardAction, "it allows every action on %q", rule.Resource))
		}
		when, findings := condition(rule.When)
		if findings == nil {
			var statements []Statement
			statements, findings = translate(allow, rule, when, home)
			document.Statement = append(document.Statement, statements...)
		}
		for _, finding := range findings {
			gaps = append(gaps, found(finding.Kind, "%s, so that grant is dropped", finding.Message))
		}
	}
	if document.Statement == nil {
		return review(gaps...)
	}
	for _, rule := range policy.Deny {
		statements, findings := translate(deny, rule, Condition{}, home)
		if findings != nil {
			return review(found(UnmappedDeny, "%s, so a deny would be lost", findings[0].Message))
		}
		// IAM ignores a deny if the request lacks the key of its condition. So the deny is written without its
		// conditions.
		if len(rule.When) > 0 {
			gaps = append(gaps, found(ConditionalDeny, "the deny on %q now holds at all times", rule.Resource))
		}
		document.Statement = append(document.Statement, statements...)
	}
	if size := len(protocol.Marshal(document)); size > maxDocumentSize {
		return review(found(TooLarge, "its document has %d characters, and IAM takes %d", size, maxDocumentSize))
	}
	if gaps != nil {
		return Converted{policy.Name, Gap, document, gaps}
	}
	return Converted{policy.Name, Clean, document, nil}
}
