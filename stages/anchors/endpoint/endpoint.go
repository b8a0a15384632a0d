// Package endpoint posts to a URL that may hold a secret, in its host, path,
// query or password. No error that it returns holds any part of the URL.
package endpoint

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"qalsh/events/text"
)

const (
	// maxReplyBytes fits a block's list of transactions.
	maxReplyBytes = 4 << 20
	maxQuoteBytes = 200
	// minSecretBytes keeps parts such as "v3" from being masked wherever they occur.
	minSecretBytes = 4
)

// URL is an http or https address.
type URL string

// Check says whether the address can be used.
func (u URL) Check() error {
	if parsed, err := url.Parse(string(u)); err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return errors.New("expected an http or https address")
	}
	return nil
}

// Post sends body to the address, with path added to its own. It follows no redirect.
func (u URL) Post(ctx context.Context, path, contentType string, body []byte) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(u), bytes.NewReader(body))
	if err != nil {
		return 0, nil, errors.New("its address is not valid")
	}
	if path != "" {
		request.URL = request.URL.JoinPath("/", path)
		request.URL.Path = "/" + strings.TrimPrefix(request.URL.Path, "/")
	}
	request.Header.Set("Content-Type", contentType)
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, cause(ctx, err)
	}
	defer response.Body.Close()
	if reply, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1)); err != nil {
		return 0, nil, cause(ctx, err)
	}
	if len(reply) > maxReplyBytes {
		return 0, nil, fmt.Errorf("its answer is over %d bytes", maxReplyBytes)
	}
	return response.StatusCode, reply, nil
}

// cause rewords an error of net/http, whose own text names the URL and the host.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("its host name does not resolve")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its TLS certificate does not verify")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("it cannot be reached: %w", errno)
	}
	return errors.New("the connection to it broke, or it does not speak the protocol in its address")
}

// Quote makes a server's own words fit to repeat. Providers echo keys in their errors.
func (u URL) Quote(words string) string {
	unescaped, _ := url.PathUnescape(string(u))
	_, written, _ := strings.Cut(string(u), "://")
	_, meant, _ := strings.Cut(unescaped, "://")
	parts := strings.FieldsFunc(written+"/"+meant, func(r rune) bool { return strings.ContainsRune("/?&=:@#.", r) })
	slices.SortFunc(parts, func(a, b string) int { return len(b) - len(a) })
	for _, part := range parts {
		if len(part) >= minSecretBytes {
			words = strings.ReplaceAll(words, part, "***")
		}
	}
	return text.Clip(text.Visible(strings.TrimSpace(words)), maxQuoteBytes)
}
