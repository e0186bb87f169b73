package host

import (
	"context"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/pki"
)

const (
	// renewAfter is early in a certificate's life, so that a daemon may be off for nearly all of it.
	renewAfter = 30 * 24 * time.Hour
	renewCheck = time.Hour
)

// keepCertificate renews the daemon's certificate whenever it is due, until ctx ends.
func (d *Daemon) keepCertificate(ctx context.Context, issue func(context.Context, []byte) ([]byte, error)) {
	for {
		if time.Until(d.Identity.Expiry()) < api.CertificateLife-renewAfter {
			if err := d.renew(ctx, issue); err == nil {
				d.Log.Info("renewed the certificate", "expires", d.Identity.Expiry())
			} else if ctx.Err() == nil {
				d.Log.Warn("could not renew the certificate, and will try again", "expires", d.Identity.Expiry(), "error", client.Message(err))
			}
		}
		select {
		case <-time.After(renewCheck):
		case <-ctx.Done():
			return
		}
	}
}

func (d *Daemon) renew(ctx context.Context, issue func(context.Context, []byte) ([]byte, error)) error {
	public, err := pki.PublicKey(d.stored().PrivateKey)
	if err != nil {
		return err
	}
	certificate, err := issue(ctx, public)
	if err != nil {
		return err
	}
	if err := d.Identity.Renew(certificate); err != nil {
		return err
	}
	return d.store(func(c *api.Credentials) { c.Enrolment.Certificate = certificate })
}

func (d *Daemon) issuedByLeader(ctx context.Context, publicKey []byte) (certificate []byte, err error) {
	err = d.SeekLeader(ctx, func(ctx context.Context, address string) error {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		response, err := d.Cluster(address).Renew(ctx, &api.RenewRequest{PublicKey: publicKey})
		certificate = response.GetCertificate()
		return err
	})
	return certificate, err
}
